"""The child's side of `child`. It is a module of its own so that a child imports little."""

import json
import signal
import sys
from collections.abc import Callable
from typing import Any

CHARACTERS_PER_EXTRA_SECOND = 1_000_000


def serve_jobs(work: Callable[[Any], Any], cpu_seconds: float) -> None:
    """Answers one JSON job a line. The limit is on CPU time, so a busy machine fails no job."""
    print("ready", flush=True)
    for line in sys.stdin:
        allowed = cpu_seconds + len(line) / CHARACTERS_PER_EXTRA_SECOND
        signal.setitimer(signal.ITIMER_PROF, allowed)  # SIGPROF ends the process
        print(json.dumps(work(json.loads(line))), flush=True)
