"""A worker's process tree: whether it lives, what it printed, and how to signal and kill it."""

import asyncio
import contextlib
import os
import time
from collections.abc import Coroutine
from typing import Any, TypeVar

from par_supervisor.core.errors import StartFailed
from par_supervisor.system.limits import Group
from par_supervisor.system.reaper import describe_exit
from par_supervisor.workers.output import OutputReader
from par_wire.spec import STACK_SIGNAL

T = TypeVar("T")
# How long a stack dump may take to begin, as a throttled worker may be paused; then to end.
_STACK_PATIENCE = 3.0
_STACK_TIME = 0.3
# How long an app's lifespan may take to end, and a killed process to be collected.
EXIT_GRACE = 5.0


class Process:
    def __init__(
        self, pid: int, exited: asyncio.Future[int], group: Group, output: OutputReader
    ) -> None:
        self.pid = pid
        self.exited = exited
        self.group = group
        self.output = output
        self.released = False  # To a successor, after a reload.

    def send_signal(self, number: int) -> None:
        if not (self.exited.done() or self.released):
            # After a reload, another process collects it, and tells us a moment later.
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, number)

    async def wait_exit(self, seconds: float) -> bool:
        await asyncio.wait([self.exited], timeout=seconds)
        return self.exited.done()

    async def unless_it_exits(self, work: Coroutine[object, object, T]) -> T | None:
        """The result of `work`, or None as soon as the process has exited."""
        task = asyncio.create_task(work)
        try:
            either: list[asyncio.Future[Any]] = [self.exited, task]
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        finally:
            task.cancel()
        return None if self.exited.done() else task.result()

    def failure(self, what_happened: str | None = None) -> StartFailed:
        """What happened to it, by default how it exited, with the last lines that it printed."""
        if what_happened is None:
            limit = self.group.stopped_for()
            what_happened = f"was {limit}" if limit else describe_exit(self.exited.result())
        return StartFailed(f"The worker {what_happened}.", output=self.output.last_lines())

    async def dump_stack(self) -> None:
        """Have it print the stack of each thread, and wait for that output."""
        before, deadline = self.output.bytes_read, time.monotonic() + _STACK_PATIENCE
        self.send_signal(STACK_SIGNAL)
        while self.output.bytes_read == before and time.monotonic() < deadline:
            if await self.wait_exit(0.02):
                return
        await self.wait_exit(_STACK_TIME)

    async def kill(self) -> None:
        """Kill the whole tree, and read the last of its output."""
        await self.group.destroy()
        await self.wait_exit(EXIT_GRACE)
        self.output.close()
