"""Ends workers that no longer get calls, in timed stages."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Coroutine

from par_supervisor.agents.reasons import Reason
from par_supervisor.agents.router import Router
from par_supervisor.processes.worker import WorkerProcess
from par_supervisor.tasks import Tasks


class Retirement:
    def __init__(self, router: Router, on_gone: Callable[[], None]) -> None:
        self._router = router
        self._on_gone = on_gone
        self._tasks = Tasks()
        self._deadlines: dict[WorkerProcess, float] = {}
        self._endings: dict[WorkerProcess, asyncio.Task[None]] = {}
        self._timers: dict[WorkerProcess, asyncio.Timeout] = {}

    @property
    def workers(self) -> list[WorkerProcess]:
        return list(self._deadlines)

    def begin(self, worker: WorkerProcess, seconds: float, reason: Reason) -> None:
        worker.reason = reason
        self._deadlines[worker] = time.monotonic() + seconds
        self._endings[worker] = self._tasks.start(self._retire(worker))

    def include(self, cleanup: Coroutine[object, object, None]) -> None:
        """Have `finish` wait for this too."""
        self._tasks.start(cleanup)

    def hasten(self, workers: list[WorkerProcess], seconds: float, reason: Reason) -> None:
        """Give these no more than this long for their calls, and for their runs too."""
        deadline = time.monotonic() + seconds
        for worker in workers:
            if deadline < worker.stop_by:
                worker.stop_by, worker.reason = deadline, reason
            if deadline < self._deadlines[worker]:
                self._deadlines[worker] = deadline
                if (timer := self._timers.get(worker)) and not timer.expired():
                    timer.reschedule(asyncio.get_running_loop().time() + seconds)

    async def gone(self, workers: list[WorkerProcess]) -> None:
        if endings := [self._endings[worker] for worker in workers if worker in self._endings]:
            await asyncio.wait(endings)

    async def all_gone(self) -> None:
        await self._tasks.wait()

    def _left(self, worker: WorkerProcess) -> float:
        return max(0.0, self._deadlines[worker] - time.monotonic())

    async def _drain(self, worker: WorkerProcess) -> None:
        await self._router.released(worker)
        await worker.own_calls_finished()

    async def _retire(self, worker: WorkerProcess) -> None:
        try:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(self._left(worker)) as self._timers[worker]:
                    await worker.unless_it_exits(self._drain(worker))
            del self._timers[worker]
            # A run may outlast the agent's timeout. Only a stop cuts it off.
            while worker.runs and time.monotonic() < worker.stop_by and not worker.exited.done():
                await worker.wait_exit(0.1)
            await worker.finish()
        finally:
            self._router.withdraw(worker)
            await worker.destroy()
            del self._deadlines[worker], self._endings[worker]
            self._on_gone()
