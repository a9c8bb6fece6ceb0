"""The life of the process that serves: its end is the worker's, and the worker's is its."""

import asyncio
import contextlib
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from typing import NoReturn

from par_wire.spec import EXIT_PORT_TAKEN

_STOP_GRACE = 3.0
_STOP_POLL = 0.02
_GUARD = "trap '' HUP INT TERM; read _; kill -s KILL 0"


class ProcessGroup:
    """For a program to join. All in it are killed when the worker ends, even by SIGKILL.

    The parent-death signal would reach only `sh` or `npm`, and leave the server that they started.
    So a shell leads the group, and waits for the worker's end of a pipe to close.
    """

    def __init__(self) -> None:
        self._guard = subprocess.Popen(
            ["/bin/sh", "-c", _GUARD], stdin=subprocess.PIPE, env={}, process_group=0
        )
        self.id = self._guard.pid

    def join(self) -> None:
        """Call it in a fork of the worker."""
        os.setpgid(0, self.id)
        assert self._guard.stdin is not None
        self._guard.stdin.close()

    def is_in_use(self) -> bool:
        """Whether any process but the guard lives in it. A shell ends before its server has."""
        for pid in map(int, filter(str.isdecimal, _listed_processes())):
            with contextlib.suppress(OSError):
                if pid != self.id and os.getpgid(pid) == self.id:
                    return True
        return False

    def send_signal(self, number: int) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self.id, number)


class Program:
    """A child of the worker. `wait` blocks until it ends, and gives a status as Popen's does."""

    def __init__(self, label: str, group: ProcessGroup, wait: Callable[[], int]) -> None:
        self._label = label
        self._group = group
        self._wait = wait
        self._stopping = False
        self._waiter: threading.Thread | None = None

    def watch(self, exit_now: Callable[[int], NoReturn]) -> None:
        """End the worker when the program ends, so that both are restarted."""

        def wait() -> None:
            status = self._wait()
            if not self._stopping:
                how = f"signal {-status}" if status < 0 else f"exit status {status}"
                print(f"{self._label} ended with {how}. It must keep serving.", file=sys.stderr)
                # With that status, the supervisor would try other ports for the worker.
                exit_now(status if status > 0 and status != EXIT_PORT_TAKEN else 1)

        self._waiter = threading.Thread(target=wait, daemon=True)
        self._waiter.start()

    async def stop(self) -> None:
        """Send SIGTERM to the whole group, since a shell does not pass it on."""
        self._stopping = True
        self._group.send_signal(signal.SIGTERM)
        deadline = time.monotonic() + _STOP_GRACE
        while self._is_running() and time.monotonic() < deadline:
            await asyncio.sleep(_STOP_POLL)

    def kill(self, what_it_did: str) -> None:
        """End a program that can no longer serve. `watch` then ends the worker."""
        if not self._stopping:
            print(f"{self._label} {what_it_did}, so it is stopped.", file=sys.stderr)
            self._group.send_signal(signal.SIGKILL)

    def _is_running(self) -> bool:
        return self._waiter is not None and (self._waiter.is_alive() or self._group.is_in_use())


def _listed_processes() -> list[str]:
    return os.listdir("/proc") if sys.platform == "linux" else []
