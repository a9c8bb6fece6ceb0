"""From saving a file to the new answer: `par-supervisor dev` beside `uvicorn --reload`.

The three take turns, so that all meet the same noise. Exits with 1 if a median of PAR's is over
the target, or if one of its calls failed meanwhile.
"""

import argparse
import http.client
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

TARGET = 0.5
POLL = 0.005
# Nobody saves twice in this time; it lets the last version finish stopping.
PAUSE = 0.5
BIN = Path(sys.executable).parent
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
    seconds: list[float] = field(default_factory=list)
    failed_calls: int = 0

    def save(self, number: int) -> None:
        (self.folder / "main.py").write_text(self.source % number)

    def wait_for(self, number: int) -> int:
        """Returns how many calls failed before the new answer came."""
        failed, deadline = 0, time.monotonic() + 120
        while (answer := self._call()) != number:
            failed += answer is None
            if time.monotonic() > deadline:
                sys.exit(f"{self.label} never gave the new answer. Is port {self.port} free?")
            time.sleep(POLL)
        return failed

    def measure(self, number: int) -> None:
        started = time.perf_counter()
        self.save(number)
        self.failed_calls += self.wait_for(number)
        self.seconds.append(time.perf_counter() - started)

    def _call(self) -> int | None:
        with closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)) as connection:
            try:
                connection.request("POST", PATH)
                reply = connection.getresponse()
                return int(reply.read()) if reply.status == 200 else None
            except (OSError, http.client.HTTPException):
                return None


@contextmanager
def running(subject: Subject, *command: object, **variables: str) -> Iterator[Subject]:
    subject.save(0)
    inherited = {key: value for key, value in os.environ.items() if not key.startswith("PAR_")}
    with subprocess.Popen(
        list(map(str, command)),
        cwd=subject.folder,
        env=inherited | variables,
        stdout=subprocess.DEVNULL,
    ) as process:
        try:
            subject.wait_for(0)
            yield subject
        finally:
            process.terminate()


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
    with ExitStack() as stack:
        *ours, peer = subjects = [
            stack.enter_context(par("PAR", options.port, MANIFEST, HANDLER)),
            stack.enter_context(par("PAR, with a dependency", options.port + 20, *with_library)),
            stack.enter_context(uvicorn(options.port + 40)),
        ]
        for number in range(1, options.saves + 1):
            for subject in subjects:
                time.sleep(PAUSE)
                subject.measure(number)
    print("| | Median | Slowest | Ratio to uvicorn | Failed calls |\n|---|---|---|---|---|")
    for subject in subjects:
        median = statistics.median(subject.seconds)
        print(
            f"| {subject.label} | {median:.3f} s | {max(subject.seconds):.3f} s "
            f"| {median / statistics.median(peer.seconds):.2f} | {subject.failed_calls} |"
        )
    met = all(statistics.median(s.seconds) < TARGET and not s.failed_calls for s in ours)
    print(f"The target of {TARGET} s is {'met' if met else 'missed'}.")
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
