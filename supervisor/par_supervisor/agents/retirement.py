"""Ends workers that no longer get calls, in timed stages."""

import asyncio
import contextlib
import math
import time
from collections.abc import Callable, Coroutine
from typing import Any
from weakref import WeakKeyDictionary

from par_supervisor.agents.router import Router
from par_supervisor.core.settings import Settings
from par_supervisor.core.tasks import Tasks
from par_supervisor.workers.reasons import Reason
from par_supervisor.workers.worker import Worker
from par_wire.messages import CallsFinished

# How many replaced workers may linger for each replica. Past this, the oldest lose their streams.
_MOST_REPLACED = 8


class Retirement:
    def __init__(self, router: Router, settings: Settings, on_gone: Callable[[], None]) -> None:
        self._router = router
        self._settings = settings
        self._on_gone = on_gone
        self._tasks = Tasks()
        self._terms: WeakKeyDictionary[Worker, tuple[float, float]] = WeakKeyDictionary()
        self._deadlines: dict[Worker, float] = {}
        self._endings: dict[Worker, asyncio.Task[None]] = {}
        self._timers: dict[Worker, asyncio.Timeout] = {}

    @property
    def workers(self) -> list[Worker]:
        return list(self._deadlines)

    def begin(self, worker: Worker, seconds: float, reason: Reason) -> None:
        """Its calls get this long. After an upgrade or idling, streams get --upgrade-timeout."""
        worker.note_reason(reason)
        self._terms[worker] = seconds, time.monotonic() + self._settings.upgrade_timeout
        longest = seconds
        if reason in (Reason.UPGRADE, Reason.IDLE):
            longest = max(seconds, self._settings.upgrade_timeout)
            self._tasks.start(worker.process.unless_it_exits(self._limit_streams(worker)))
            self._tasks.start(worker.process.unless_it_exits(self._end_if_hung(worker)))
        self._deadlines[worker] = time.monotonic() + longest
        self._endings[worker] = self._tasks.start(self._retire(worker, seconds))
        if reason is Reason.UPGRADE:
            replaced = [each for each in self._deadlines if each.reason is Reason.UPGRADE]
            for old in replaced[: -_MOST_REPLACED * worker.revision.manifest.replicas]:
                self._tasks.start(old.end_streams())

    def save(self, worker: Worker) -> dict[str, Any]:
        """The monotonic clock is the machine's, so its times hold in another process."""
        terms = {"terms": self._terms[worker], "deadline": self._deadlines[worker]}
        return terms | {"reason": worker.reason.name, "stop_by": worker.stop_by}

    def load(self, worker: Worker, saved: dict[str, Any]) -> None:
        seconds, streams_until = saved["terms"]
        self.begin(worker, seconds, Reason[saved["reason"]])
        self._terms[worker], self._deadlines[worker] = (seconds, streams_until), saved["deadline"]
        worker.stop_by = saved["stop_by"]

    def include(self, cleanup: Coroutine[object, object, None]) -> None:
        """Run this in the background, and have `all_gone` wait for it too."""
        self._tasks.start(cleanup)

    def hasten(self, workers: list[Worker], seconds: float, reason: Reason) -> None:
        """Give these no more than this long for their calls, and for their runs too."""
        deadline = time.monotonic() + seconds
        for worker in workers:
            worker.stop_at(deadline, reason)
            self._shorten(worker, seconds)

    async def gone(self, workers: list[Worker]) -> None:
        if endings := [self._endings[worker] for worker in workers if worker in self._endings]:
            await asyncio.wait(endings)

    async def all_gone(self) -> None:
        await self._tasks.wait()

    def _shorten(self, worker: Worker, seconds: float) -> None:
        if seconds < self._left(worker):
            self._deadlines[worker] = time.monotonic() + seconds
            if (timer := self._timers.get(worker)) and not timer.expired():
                timer.reschedule(asyncio.get_running_loop().time() + seconds)

    async def _limit_streams(self, worker: Worker) -> None:
        await asyncio.sleep(self._terms[worker][1] - time.monotonic())
        await worker.end_streams()

    async def _end_if_hung(self, worker: Worker) -> None:
        """Take over its generation's hang check. A stuck thread is tolerated, as streams flow."""
        timeout = worker.revision.manifest.timeout
        await worker.control.find_hang(timeout, self._settings.hang_grace, math.inf)
        if worker.note_reason(Reason.HANG):
            self._shorten(worker, 0)

    def _left(self, worker: Worker) -> float:
        return max(0.0, self._deadlines[worker] - time.monotonic())

    async def _drain(self, worker: Worker, seconds: float) -> None:
        await self._router.released(worker)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):  # What is left has no caller, so is no stream.
                await worker.control.tell(CallsFinished())

    async def _retire(self, worker: Worker, seconds: float) -> None:
        try:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(self._left(worker)) as self._timers[worker]:
                    await worker.process.unless_it_exits(self._drain(worker, seconds))
            del self._timers[worker]
            # A run may outlast the agent's timeout. Only a stop cuts it off.
            while (
                worker.client.runs
                and time.monotonic() < worker.stop_by
                and not worker.exited.done()
            ):
                await worker.process.wait_exit(0.1)
            self._router.withdraw(worker)
            await worker.finish()
        finally:
            await worker.destroy()
            del self._deadlines[worker], self._endings[worker]
            self._on_gone()
