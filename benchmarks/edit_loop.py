"""From saving a file to the new answer: `par-supervisor dev` beside `uvicorn --reload`.

The three take turns, so that all meet the same noise. Exits with 1 if a median of PAR's is over
the target, or if one of its calls failed meanwhile.
"""

import argparse
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks.harness import machine
from benchmarks.harness.client import NO_ANSWER, Client
from benchmarks.harness.command import run
from benchmarks.harness.figures import Figure, Target
from benchmarks.harness.processes import Server
from benchmarks.harness.report import Report
from benchmarks.harness.supervisor import BIN, compile_par
from benchmarks.harness.timing import milliseconds, turns, wait_until

TARGET = 0.5
POLL = 0.005
# Nobody saves twice in this time; it lets the last version finish stopping.
PAUSE = 0.5
MANIFEST = "name: edited\nversion: 1.0.0\nexports: [{name: answer, handler: 'main:answer'}]\n"
PATH = "/agents/edited/exports/answer"
HANDLER = "def answer() -> int:\n    return %d\n"
APP = f"from fastapi import FastAPI\napp = FastAPI()\n@app.post('{PATH}')\n{HANDLER}"


@dataclass
class Subject:
    label: str
    folder: Path
    port: int
    source: str
    times: list[float] = field(default_factory=list)
    failed_calls: int = 0

    def save(self, number: int) -> None:
        (self.folder / "main.py").write_text(self.source % number)

    def measure(self) -> None:
        number = len(self.times) + 1

        def is_new() -> bool:
            answer = self.call()
            self.failed_calls += answer is None
            return answer == number

        def save_and_wait() -> None:
            self.save(number)
            wait_until(is_new, f"the new answer from {self.label}", pause=POLL)

        self.times.append(milliseconds(save_and_wait))

    def call(self) -> int | None:
        with closing(Client(self.port)) as client:
            try:
                return int(client.post(PATH))
            except NO_ANSWER:
                return None


@contextmanager
def running(subject: Subject, *command: object, **variables: str) -> Iterator[Subject]:
    subject.save(0)
    with (
        tempfile.TemporaryDirectory() as unwatched,
        closing(
            Server(command, Path(unwatched, "server.log"), variables, subject.folder)
        ) as server,
    ):
        server.wait_for(lambda: subject.call() == 0)
        yield subject


@contextmanager
def par(label: str, port: int, manifest: str, source: str) -> Iterator[Subject]:
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as data:
        Path(folder, "agent.yaml").write_text(manifest)
        subject = Subject(label, Path(folder), port, source)
        command = (BIN / "par-supervisor", "dev", "--port", port, "--data-dir", data)
        with running(subject, *command, PAR_WORKER_PORT_BASE=str(port + 1)):
            yield subject


@contextmanager
def uvicorn(port: int) -> Iterator[Subject]:
    with tempfile.TemporaryDirectory() as folder:
        subject = Subject("uvicorn --reload, FastAPI", Path(folder), port, APP)
        command = (BIN / "uvicorn", "main:app", "--reload", "--port", port, "--log-level", "error")
        # A .pyc would hide a save of the same length within the same second.
        with running(subject, *command, PYTHONDONTWRITEBYTECODE="1"):
            yield subject


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--saves", type=int, default=20)
    parser.add_argument("--port", type=int, default=9400, help="The first of 50 free ports.")
    options = parser.parse_args()
    with_library = (MANIFEST + "dependencies: [regex]\n", "import regex\n" + HANDLER)
    report = Report("edit-loop", machine.conditions())
    compile_par()
    with ExitStack() as stack:
        *ours, peer = subjects = [
            stack.enter_context(par("PAR", options.port, MANIFEST, HANDLER)),
            stack.enter_context(par("PAR, with a dependency", options.port + 20, *with_library)),
            stack.enter_context(uvicorn(options.port + 40)),
        ]
        for subject in turns(subjects, options.saves):
            time.sleep(PAUSE)
            subject.measure()
    for key, subject in zip(("save", "save-with-dependency"), ours, strict=True):
        times = {side.label: side.times for side in (subject, peer)}
        target = Target("at most", TARGET * 1000)
        report.figures.append(Figure(key, "From a save to the new answer", "ms", times, [target]))
    failed = Figure("failed", "Failed calls", "", targets=[Target("at most", 0)])
    failed.add("PAR", sum(subject.failed_calls for subject in ours))
    failed.add(peer.label, peer.failed_calls)
    report.figures.append(failed)
    return report.finish()


if __name__ == "__main__":
    run(main)
