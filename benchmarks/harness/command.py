"""How a benchmark's command ends."""

import signal
import sys
from collections.abc import Callable
from typing import NoReturn

from benchmarks.harness.errors import BenchmarkError


def run(main: Callable[[], int]) -> NoReturn:
    """Exits with main's status, or with 2 if the run went wrong. SIGTERM stops its servers too."""
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        sys.exit(main())
    except BenchmarkError as error:
        print(f"\nerror: {error}", file=sys.stderr)
        sys.exit(2)
