"""Runs work that might never end, or might crash, in a process that can be lost.

A thread can't be stopped inside a regular expression or a grammar's C code. A process can.
"""

import json
import signal
import subprocess
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

IMPORT_ROOT = Path(__file__).parent.parent
CHARACTERS_PER_EXTRA_SECOND = 1_000_000


class ChildFailed(Exception):
    """The child could not start on its work at all."""


def run_jobs(module: str, jobs: Sequence[Any]) -> list[Any]:
    """The results in order. The list ends early at a job that crashed or ran out of time."""
    done = subprocess.run(
        [sys.executable, "-m", module],
        input="".join(json.dumps(job) + "\n" for job in jobs).encode(),
        capture_output=True,
        cwd=IMPORT_ROOT,
        check=False,
    )
    # The last piece is empty, or is the part of a line that a kill cut short.
    lines = done.stdout.split(b"\n")[:-1]
    if not lines:
        raise ChildFailed(f"{module} did not start: {done.stderr.decode(errors='replace')[-500:]}")
    return [json.loads(line) for line in lines[1:]]


def serve_jobs(work: Callable[[Any], Any], cpu_seconds: float) -> None:
    """The child's side. CPU time, not the clock, so that a busy machine fails no job."""
    print("ready", flush=True)
    for line in sys.stdin:
        allowed = cpu_seconds + len(line) / CHARACTERS_PER_EXTRA_SECOND
        signal.setitimer(signal.ITIMER_PROF, allowed)  # SIGPROF ends the process
        print(json.dumps(work(json.loads(line))), flush=True)
