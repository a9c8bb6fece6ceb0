"""The one place that starts children and collects exit statuses, orphans' included."""

import asyncio
import contextlib
import ctypes
import os
import signal
import socket
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

_PR_SET_CHILD_SUBREAPER = 36
_OUTPUT_KEPT = 64 * 1024
_STATUSES_KEPT = 1024


class Reaper:
    """Nothing else in the supervisor may wait for a process, or use asyncio's subprocesses."""

    def __init__(self, adopter: int | None = None) -> None:
        """`adopter` is the process that orphans go to, if not this one."""
        self.adopter = adopter or os.getpid()
        self._loop = asyncio.get_running_loop()
        self._exits: dict[int, asyncio.Future[int]] = {}
        self._latest: dict[int, int] = {}  # The statuses last collected, for a late `adopt`.
        if sys.platform == "linux" and not adopter:  # Orphans come here, as they would to PID 1.
            ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        signal.signal(signal.SIGCHLD, lambda *_: self._loop.call_soon_threadsafe(self._collect))
        signal.siginterrupt(signal.SIGCHLD, False)

    def close(self) -> None:
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        self._collect()

    def spawn(
        self,
        command: Sequence[str],
        environment: Mapping[str, str],
        *,
        output: int | None = None,
        keep: Sequence[int] = (),
        cwd: Path | str = "/",
    ) -> tuple[int, asyncio.Future[int]]:
        """The pid, and its exit status to come: negative for a signal."""
        child = subprocess.Popen(
            command,
            env=environment,
            cwd=cwd,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            pass_fds=keep,
            start_new_session=True,
        )
        child.returncode = 0  # Or Popen would wait for it too.
        self._exits[child.pid] = self._loop.create_future()
        return child.pid, self._exits[child.pid]

    async def spawn_lasting(
        self,
        command: Sequence[str],
        environment: Mapping[str, str],
        *,
        output: int,
        keep: Sequence[int],
        cwd: Path | str = "/",
    ) -> tuple[int, asyncio.Future[int]]:
        """As `spawn`, for a process that outlasts a reload. It becomes a child of `adopter`."""
        return self.spawn(command, environment, output=output, keep=keep, cwd=cwd)

    def adopt(self, pid: int) -> asyncio.Future[int]:
        """Watch an orphan that has become our child."""
        exited: asyncio.Future[int] = self._loop.create_future()
        try:
            os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
            return self._exits.setdefault(pid, exited)
        except ChildProcessError:  # It has ended, and been collected.
            exited.set_result(self._latest.get(pid, -signal.SIGKILL))
        return exited

    async def run(
        self,
        command: Sequence[str],
        environment: Mapping[str, str],
        cwd: Path | str = "/",
        on_line: Callable[[str], None] = lambda line: None,
    ) -> tuple[int, str]:
        """Run a tool to its end and return its status and output. Cancelling kills it."""
        ours, theirs = socket.socketpair()
        with ours:
            with theirs:
                pid, exited = self.spawn(command, environment, output=theirs.fileno(), cwd=cwd)
            ours.setblocking(False)
            output = unfinished = b""
            try:
                while data := await self._loop.sock_recv(ours, 65536):
                    output = (output + data)[-_OUTPUT_KEPT:]
                    *lines, unfinished = (unfinished + data)[-_OUTPUT_KEPT:].split(b"\n")
                    for line in lines:
                        on_line(line.decode(errors="replace"))
                return await asyncio.shield(exited), output.decode(errors="replace")
            finally:
                if not exited.done():
                    os.killpg(pid, signal.SIGKILL)

    def _collect(self) -> None:
        with contextlib.suppress(ChildProcessError):
            while (found := os.waitpid(-1, os.WNOHANG))[0]:
                status = self._latest[found[0]] = os.waitstatus_to_exitcode(found[1])
                if len(self._latest) > _STATUSES_KEPT:
                    del self._latest[next(iter(self._latest))]
                exited = self._exits.pop(found[0], None)
                if exited is not None and not exited.done():
                    exited.set_result(status)


def describe_exit(status: int) -> str:
    if status >= 0:
        return f"exited with code {status}"
    try:
        return f"was killed by {signal.Signals(-status).name}"
    except ValueError:
        return f"was killed by signal {-status}"


async def compile_bytecode(reaper: Reaper, folder: Path, python: str = sys.executable) -> None:
    # -I -S: nothing in the folder or the environment gets to run. From inside the folder, since
    # by its full path compileall would bring back one that is collected meanwhile.
    await reaper.run([python, "-I", "-S", "-m", "compileall", "-qq", "."], {}, folder)
