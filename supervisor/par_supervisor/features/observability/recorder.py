"""Takes a reading every few seconds, and stores the readings and the recent calls."""

import asyncio
import contextlib
import sqlite3
import time
from collections.abc import Callable

from par_supervisor.agents.agent import ManagedAgent
from par_supervisor.agents.fleet import Fleet
from par_supervisor.core.tasks import Tasks
from par_supervisor.features.observability.history import table
from par_supervisor.features.observability.history.sampler import QUIET_INTERVAL, Sampler
from par_supervisor.features.observability.history.table import FLEET, TICK, Reading
from par_supervisor.features.observability.requests.table import CallTable
from par_supervisor.gateway.recent import RECENT_CALLS
from par_supervisor.store.writer import Writer


class Recorder:
    def __init__(self, fleet: Fleet, writer: Writer) -> None:
        self.sampler = Sampler(fleet)
        self.time = _interval_now()  # The start of the last interval that may have a reading.
        self._fleet = fleet
        self._writer = writer
        self._calls = CallTable()
        self._unsaved: list[tuple[int, str, Reading]] = []
        self._written: asyncio.Task[None] | None = None
        self._closing = asyncio.Event()
        self._reading = asyncio.Lock()
        self._tasks = Tasks()
        fleet.listeners.append(self._note_change)
        fleet.ledger.listeners.append(self.sampler.add_spending)

    async def start(self) -> None:
        RECENT_CALLS.on = True
        self.sampler.begin()
        self._tasks.start(self._run())

    async def close(self) -> None:
        """Takes a last reading, so that an orderly stop loses no count."""
        self._closing.set()
        await self._tasks.wait()

    async def flush(self) -> None:
        await self._read(_interval_now())
        await self.save()

    async def save(self) -> None:
        """Once it returns, the store has all that was read. A failing store loses it instead."""
        readings, self._unsaved = self._unsaved, []
        calls = [call for call in RECENT_CALLS.waiting if call.agent in self._fleet.agents]
        RECENT_CALLS.waiting.clear()
        now = self.time

        def add(db: sqlite3.Connection) -> None:
            table.add(db, readings, now)
            self._calls.add(db, calls)

        if readings or calls:
            self._write(add)
        if self._written:
            await asyncio.wait([self._written])

    async def _run(self) -> None:
        while not self._closing.is_set():
            interval = _interval_now()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(interval + TICK - time.time()):
                    await self._closing.wait()
            if _interval_now() == interval:  # It is closing, or the timer was early.
                continue
            total = await self._read(interval)
            # At rest, the disk is written only once a minute.
            if total.has_events or RECENT_CALLS.waiting or interval % QUIET_INTERVAL == 0:
                await self.save()
        await self.flush()

    async def _read(self, interval: int) -> Reading:
        async with self._reading:
            self.sampler.watch(RECENT_CALLS.next_turn())
            readings = await self.sampler.read()
        self._unsaved += [(interval, name, reading) for name, reading in readings.items()]
        self.time = interval
        return readings[FLEET]

    def _note_change(self, agent: ManagedAgent) -> None:
        name, now = agent.name, self.time
        if name in self._fleet.agents:
            self.sampler.watch([name])
            return

        def forget(db: sqlite3.Connection) -> None:
            table.forget(db, name, now)
            self._calls.forget(db, name)

        self.sampler.forget(name)
        self._unsaved = [each for each in self._unsaved if each[1] != name]
        RECENT_CALLS.waiting[:] = [call for call in RECENT_CALLS.waiting if call.agent != name]
        self._write(forget)

    def _write(self, change: Callable[[sqlite3.Connection], None]) -> None:
        async def write() -> None:
            await self._writer.write(change, large=True)

        self._written = self._tasks.start(write())


def _interval_now() -> int:
    return int(time.time()) // TICK * TICK
