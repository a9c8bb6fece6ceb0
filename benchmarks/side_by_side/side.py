"""What the sides have in common: each serves the same handlers, and is checked the same way."""

import socket
import tempfile
import time
from abc import ABC, abstractmethod
from contextlib import ExitStack, closing
from pathlib import Path
from typing import ClassVar, Self

import psutil

from benchmarks.harness.client import NO_ANSWER, Client, Refused
from benchmarks.harness.errors import BenchmarkError, expect
from benchmarks.harness.processes import Server, cores_used
from benchmarks.harness.supervisor import REPO, export_path
from benchmarks.side_by_side.work import INVALID, LARGE, SMALL, STREAM, TOKENS

ECHO_PATH = export_path("echo", "echo")
TOKENS_PATH = export_path("echo", "tokens")
# Ray takes up to a quarter of a core at rest.
SETTLED_CORES = 0.4
SETTLING_PATIENCE = 30


class Side(ABC):
    """Runs for the length of a `with`."""

    label: ClassVar[str]
    client: Client
    pid: int

    def __enter__(self) -> Self:
        with ExitStack() as self.cleanup:
            temporary = tempfile.TemporaryDirectory(prefix="par-bench-", ignore_cleanup_errors=True)
            self.folder = Path(self.cleanup.enter_context(temporary))
            self.start()
            self.cleanup.callback(self.client.close)
            self.check()
            self.cleanup = self.cleanup.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self.cleanup.close()

    @abstractmethod
    def start(self) -> None:
        """Sets `client` and `pid`, and returns when the echo answers."""

    @abstractmethod
    def conditions(self) -> dict[str, str]:
        """Its versions, and whatever else its figures depend on."""

    def check(self) -> None:
        for body in (SMALL, LARGE):
            expect(self.client.post(ECHO_PATH, body), body, f"{self.label}'s echo")
        expect(list(self.client.events(TOKENS_PATH, STREAM)), TOKENS, f"{self.label}'s stream")
        expect_refusal(self.client, INVALID, 400, 422)

    def settle(self) -> None:
        """Lets it finish what the last step left it doing."""
        give_up = time.monotonic() + SETTLING_PATIENCE
        while cores_used(self.pid, 0.2) > SETTLED_CORES:
            if time.monotonic() > give_up:
                raise BenchmarkError(f"{self.label} stays busy with nothing to do.")

    def launch(
        self, name: str, *command: object, passing: socket.socket | None = None, **variables: str
    ) -> Server:
        """Starts a peer's process, which can import the handlers. It ends with the side."""
        variables |= {"PYTHONPATH": str(REPO), "HOME": str(self.folder)}
        descriptors = [passing.fileno()] if passing else []
        server = Server(command, self.folder / f"{name}.log", variables, pass_fds=descriptors)
        return self.cleanup.enter_context(closing(server))


def echoes(client: Client, path: str = ECHO_PATH) -> bool:
    """False while nothing answers. A wrong answer is an error."""
    try:
        answer = client.post(path, SMALL)
    except NO_ANSWER:
        return False
    expect(answer, SMALL, f"The answer from {path}")
    return True


def expect_refusal(client: Client, body: object, *statuses: int) -> None:
    try:
        client.post(ECHO_PATH, body)
    except Refused as refusal:
        if refusal.status not in statuses:
            raise
    else:
        raise BenchmarkError(f"{client.url} accepted a call that it should refuse: {body}")


def installed(environment: str, program: str) -> Path:
    path = REPO / f".venv-{environment}/bin/{program}"
    if not path.exists():
        raise BenchmarkError(f"{path} is missing. `make bench` installs it.")
    return path


def pinned(pins: Path, *names: str) -> str:
    versions = dict(line.split("==") for line in pins.read_text().split())
    return ", ".join(f"{name} {versions[name]}" for name in names)


def require_loopback_only() -> None:
    """For peers that listen on every address, or that might call out."""
    if any(stats.isup for name, stats in psutil.net_if_stats().items() if name != "lo"):
        raise BenchmarkError("This peer needs a network of its own. Run it with `make bench`.")
