"""Servers that a benchmark starts, and the kernel's own accounts of their processes."""

import os
import shutil
import socket
import subprocess
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from benchmarks.harness.errors import BenchmarkError
from benchmarks.harness.timing import wait_until

STOP_PATIENCE = 120


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def program(name: str) -> str:
    found = shutil.which(name) or shutil.which(name, path="/usr/sbin")
    if not found:
        raise BenchmarkError(f"{name} is missing. On Debian: apt-get install {name}")
    return found


def tree(pid: int) -> list[psutil.Process]:
    root = psutil.Process(pid)
    return [root, *root.children(recursive=True)]


def pss_mib(processes: Iterable[psutil.Process]) -> float:
    """Memory, with each shared page divided among those that map it."""
    return _total(processes, lambda process: process.memory_full_info().pss) / 2**20


def cpu_seconds(processes: Iterable[psutil.Process]) -> float:
    return _total(processes, lambda process: sum(process.cpu_times()[:2]))


def descriptors(processes: Iterable[psutil.Process]) -> int:
    return int(_total(processes, psutil.Process.num_fds))


def cores_used(pid: int, seconds: float) -> float:
    """By a whole tree, over the coming seconds."""
    processes = tree(pid)
    before = cpu_seconds(processes)
    time.sleep(seconds)
    return max(cpu_seconds(processes) - before, 0) / seconds


def _total(processes: Iterable[psutil.Process], read: Callable[[psutil.Process], float]) -> float:
    total = 0.0
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            total += read(process)
    return total


class Server:
    """A process that is started at once and writes to a log. `close` ends its whole tree."""

    def __init__(
        self,
        command: Sequence[object],
        log: Path,
        variables: Mapping[str, str] | None = None,
        cwd: Path | None = None,
        pass_fds: Sequence[int] = (),
    ) -> None:
        self.log = log
        inherited = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("PAR_", "PYTHONDONTWRITEBYTECODE"))
        }
        with log.open("ab") as output:
            self._process = subprocess.Popen(
                [str(part) for part in command],
                env=inherited | dict(variables or {}),
                cwd=cwd or log.parent,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                pass_fds=pass_fds,
            )
        self.pid = self._process.pid

    def wait_for(
        self, condition: Callable[[], object], timeout: float = 300, pause: float = 0.02
    ) -> None:
        """Fails with the end of the log if the server exits or the time runs out."""

        def holds() -> object:
            if self._process.poll() is not None:
                raise BenchmarkError(f"It exited with {self._process.returncode}.")
            return condition()

        try:
            wait_until(holds, "it", timeout, pause)
        except BenchmarkError as error:
            output = self.log.read_text(errors="replace")[-4000:]
            raise BenchmarkError(f"{self.log.stem} is not ready. {error}\n{output}") from None

    def close(self) -> None:
        if self._process.poll() is not None:
            return
        family = tree(self.pid)
        self._process.terminate()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(STOP_PATIENCE)
        for process in family:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self._process.wait()
