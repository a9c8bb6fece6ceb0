"""Calls a function on a body: here if the body is small, and in a helper process if it is large.

A thread would not do, since every JSON parser holds the GIL until it has finished.
"""

import asyncio
import contextlib
import errno
import os
import pickle
import signal
import socket
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from par_supervisor.bodies import LARGE
from par_supervisor.core.errors import out_of_files
from par_supervisor.system.reaper import Reaper
from par_wire.errors import AgentError
from par_wire.snapshot import python_command

T = TypeVar("T")
_IDLE_SECONDS = 30.0
# Bodies over this size share one helper, and the rest another, so none waits for a far larger one.
_HUGE = 4 * 2**20
_PASSED_VARIABLES = ("PYTHON", "LD_LIBRARY_PATH")
_helpers: list["_Helper"] = []


async def offload(function: Callable[..., T], *arguments: Any, size: int | None = None) -> T:
    """Call it in a helper if `size`, by default the first argument's length, is large.

    Cancelling this kills the helper. The function must be importable and have no side effects.
    Large arguments and results must be `bytes`, which pickle moves without holding the GIL.
    """
    size = len(arguments[0]) if size is None else size
    if size <= LARGE:
        return function(*arguments)
    result: T = await _helpers[size > _HUGE].call(function, arguments)
    return result


@contextlib.contextmanager
def helper_processes(reaper: Reaper) -> Iterator[None]:
    """Lets `offload` start helpers. Each starts when it is first needed, and ends when idle."""
    _helpers[:] = _Helper(reaper), _Helper(reaper)
    try:
        yield
    finally:
        while _helpers:
            _helpers.pop().stop()


class _Helper:
    """One helper process, which takes one job at a time."""

    def __init__(self, reaper: Reaper) -> None:
        self._reaper = reaper
        self._turn = asyncio.Lock()
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="body-helper")
        self._process: tuple[int, asyncio.Future[int], socket.socket] | None = None
        self._idle: asyncio.TimerHandle | None = None

    async def call(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        async with self._turn:
            try:
                result, error = await self._run((function, arguments))
            except AgentError:
                # Once more, in a new process. The body may be a result that nobody can send again.
                result, error = await self._run((function, arguments))
        try:
            if error is not None:
                raise error
            return result
        finally:
            del error  # Or a cycle through its traceback would keep the body in memory.

    def stop(self) -> None:
        if self._process is not None:
            (pid, exited, connection), self._process = self._process, None
            if not exited.done():
                os.kill(pid, signal.SIGKILL)
            self._thread.submit(connection.close)  # Once the thread has stopped using it.

    async def _run(self, job: object) -> Any:
        loop = asyncio.get_running_loop()
        if self._idle:
            self._idle.cancel()
        try:
            outcome = await loop.run_in_executor(self._thread, _exchange, self._connection(), job)
        except BaseException as failure:
            self.stop()
            if isinstance(failure, OSError | EOFError | pickle.UnpicklingError):
                raise _helper_failed(failure) from None
            raise
        self._idle = loop.call_later(_IDLE_SECONDS, self.stop)
        return outcome

    def _connection(self) -> socket.socket:
        if self._process is None or self._process[1].done():
            self.stop()
            ours, theirs = socket.socketpair()
            command = python_command("par_supervisor.bodies.helper", theirs.fileno())
            variables = {k: v for k, v in os.environ.items() if k.startswith(_PASSED_VARIABLES)}
            with theirs:
                pid, exited = self._reaper.spawn(command, variables, keep=[theirs.fileno()])
            self._process = pid, exited, ours
        return self._process[2]


def _exchange(connection: socket.socket, job: object) -> Any:
    with connection.makefile("rwb") as stream:
        pickle.dump(job, stream, pickle.HIGHEST_PROTOCOL)
        stream.flush()
        return pickle.load(stream)


def _helper_failed(failure: Exception) -> AgentError:
    if getattr(failure, "errno", None) == errno.EMFILE:
        return AgentError("unavailable", out_of_files(), 503)
    message = (
        f"The process that parses large bodies failed ({failure!r}). "
        "Check that the machine has free memory, then try again."
    )
    return AgentError("unavailable", message, 503)
