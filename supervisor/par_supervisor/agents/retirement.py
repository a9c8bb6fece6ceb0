"""Ends workers that no longer get calls, in timed stages."""

import asyncio
import contextlib
import time
from collections.abc import Callable

from par_supervisor.agents.router import Router
from par_supervisor.processes.worker import WorkerProcess
from par_supervisor.tasks import Tasks


class Retirement:
    def __init__(self, router: Router, on_gone: Callable[[], None]) -> None:
        self._router = router
        self._on_gone = on_gone
        self._tasks = Tasks()
        self._deadlines: dict[WorkerProcess, float] = {}
        self._timers: dict[WorkerProcess, asyncio.Timeout] = {}

    @property
    def workers(self) -> list[WorkerProcess]:
        return list(self._deadlines)

    def begin(self, worker: WorkerProcess, seconds: float) -> None:
        self._deadlines[worker] = time.monotonic() + seconds
        self._tasks.start(self._retire(worker))

    async def finish(self, seconds: float) -> None:
        """Wait for all of them, giving none more than this long for its calls."""
        for worker, deadline in self._deadlines.items():
            if deadline > time.monotonic() + seconds:
                self._deadlines[worker] = time.monotonic() + seconds
                if (timer := self._timers.get(worker)) and not timer.expired():
                    timer.reschedule(asyncio.get_running_loop().time() + seconds)
        await self._tasks.wait()

    def _left(self, worker: WorkerProcess) -> float:
        return max(0.0, self._deadlines[worker] - time.monotonic())

    async def _retire(self, worker: WorkerProcess) -> None:
        try:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(self._left(worker)) as self._timers[worker]:
                    await self._router.released(worker)
                    await worker.own_calls_finished()
            del self._timers[worker]
            await worker.finish()
        finally:
            await worker.destroy()
            del self._deadlines[worker]
            self._on_gone()
