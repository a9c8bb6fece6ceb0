"""Runs jobs that might hang or crash in a child process, whose side is `child_loop`.

A thread can't be stopped inside a regular expression or a grammar's C code. A process can.
"""

import json
from collections.abc import Sequence
from pathlib import Path
from subprocess import CompletedProcess
from typing import Any

from par_worker.processes import PythonProcess

IMPORT_PATH = {"PYTHONPATH": str(Path(__file__).resolve().parent.parent)}


class ChildFailed(Exception):
    """A child process could not do its work at all."""


async def run_job(module: str, job: Any) -> Any:
    """The job's result, or None if it crashed or ran out of time."""
    done = await PythonProcess("-m", module, variables=IMPORT_PATH).run(json.dumps(job))
    return next(iter(_results(module, done)), None)


def run_jobs_blocking(module: str, jobs: Sequence[Any]) -> list[Any]:
    """The results in order. The list ends early at a job that crashed or ran out of time."""
    process = PythonProcess("-m", module, variables=IMPORT_PATH)
    return _results(module, process.run_blocking("\n".join(map(json.dumps, jobs))))


def _results(module: str, done: CompletedProcess[str]) -> list[Any]:
    # The last piece is empty, or is the part of a line that a kill cut short.
    lines = done.stdout.split("\n")[:-1]
    if not lines:
        raise ChildFailed(f"{module} did not start: {done.stderr[-500:]}")
    return [json.loads(line) for line in lines[1:]]
