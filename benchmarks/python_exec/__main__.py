"""python-exec through the public port, beside ipykernel. Exits with 1 if a target is missed."""

import argparse
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import psutil

from benchmarks.harness import machine
from benchmarks.harness.command import run
from benchmarks.harness.errors import BenchmarkError, expect
from benchmarks.harness.figures import Figure, Target
from benchmarks.harness.processes import pss_mib
from benchmarks.harness.report import Report
from benchmarks.harness.supervisor import Supervisor
from benchmarks.harness.timing import milliseconds, turns
from benchmarks.python_exec.jupyter import Jupyter

SESSIONS = 10
WARM_ROUNDS = 10
CALLS_PER_ROUND = 50


class PythonExec:
    label = "python-exec"

    def __init__(self, par: Supervisor) -> None:
        self._par = par
        self._sessions = 0
        par.wait_for_state("python-exec", "running")
        self.execute("1", 0)

    def execute(self, code: str, session: int) -> Any:
        answer = self._par.call(
            "python-exec", "execute", {"code": code, "session_id": str(session)}
        )
        if not answer["success"]:
            raise BenchmarkError(f"python-exec could not run {code!r}: {answer}")
        return answer["result"]

    def first_result(self) -> None:
        self._sessions += 1
        expect(self.execute("1 + 1", self._sessions), 2, "1 + 1")

    def warm_call(self) -> None:
        expect(self.execute("1 + 1", 1), 2, "1 + 1")

    def pids(self) -> set[int]:
        """The sessions, and the template whose pages they share."""
        code = "import os; os.getpid(), os.getppid()"
        return {pid for n in range(self._sessions) for pid in self.execute(code, n + 1)}


def beside_ipykernel(key: str, title: str, unit: str, ratio: float) -> Figure:
    return Figure(key, title, unit, targets=[Target("at most", ratio, Jupyter.label)])


def main() -> int:
    argparse.ArgumentParser(prog="make bench-python-exec", description=__doc__).parse_args()
    first = beside_ipykernel("first", "A new session's first result", "ms", 0.1)
    warm = beside_ipykernel("warm", "A warm call", "ms", 0.15)
    memory = beside_ipykernel("memory", "An empty session's memory (PSS)", "MiB", 0.25)
    report = Report("python-exec", machine.conditions(), [first, warm, memory])
    with ExitStack() as cleanup:
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
        par = cleanup.enter_context(Supervisor(bundled="python-exec"))
        sides: list[PythonExec | Jupyter] = [PythonExec(par), Jupyter(cleanup, folder)]
        for side in turns(sides, SESSIONS):
            first.add(side.label, milliseconds(side.first_result))
        for side in sides:
            memory.add(side.label, pss_mib(map(psutil.Process, side.pids())) / SESSIONS)
        for side in turns(sides, WARM_ROUNDS):
            for _ in range(CALLS_PER_ROUND):
                warm.add(side.label, milliseconds(side.warm_call))
    return report.finish()


if __name__ == "__main__":
    run(main)
