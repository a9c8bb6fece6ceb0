"""Reads the agents' counters. One with no worker and no call is never looked at."""

import contextlib
import time
from collections.abc import Iterable

from par_supervisor.agents.agent import ManagedAgent
from par_supervisor.agents.fleet import Fleet
from par_supervisor.api.listing import in_slices
from par_supervisor.features.observability.history.table import (
    BUCKETS,
    FLEET,
    TICK,
    Reading,
    together,
)
from par_supervisor.workers.worker import Worker
from par_wire.counters import CALLER_LEFT
from par_wire.models.messages import Spent

# An agent whose workers do next to nothing is read only this often.
QUIET_INTERVAL = 60
_QUIET_CORES = 0.01
_QUIET_GROWTH = 0.02
_QUIET_AFTER = 3 * TICK


class _Meter:
    """One agent's counters as they were at its last reading."""

    def __init__(self, agent: ManagedAgent, now: float) -> None:
        self.agent = agent
        self.last = Reading()
        self.spent = Spent()
        self.read_at = self.active_at = now
        self._cpu: dict[Worker, float] = {}

    def note_activity(self, now: float) -> None:
        """Holds on to its workers, so that one that ends before the next reading is counted."""
        self.active_at = now
        self._cpu = dict.fromkeys(self.agent.workers, 0.0) | self._cpu

    def is_quiet(self, now: float) -> bool:
        return now - self.active_at > _QUIET_AFTER

    def read(self, counts: list[float], now: float, span: float) -> Reading:
        """`counts` is how much `_counts` has grown."""
        workers = (*self.agent.workers, *self.agent.retirement.workers)
        memory, cpu, before, self._cpu = 0, 0.0, self._cpu, {}
        for worker in {*workers, *before}:  # One that has ended still knows its last total.
            group, seen = worker.process.group, before.get(worker, 0.0)
            total = seen
            with contextlib.suppress(OSError):
                total = max(seen, group.cpu_seconds())
                memory += group.memory_bytes()
            cpu += total - seen
            if worker in workers or not worker.exited.done():
                self._cpu[worker] = total
        restarts, errors, seconds, *buckets = counts
        spent = self.spent.tokens, self.spent.cost or 0.0
        reading = Reading._make([memory, span, cpu, *spent, restarts, errors, seconds, buckets])
        growth = abs(memory - self.last.memory)
        if reading.has_events or reading.cores > _QUIET_CORES or growth > _QUIET_GROWTH * memory:
            self.active_at = now
        self.last, self.spent, self.read_at = reading, Spent(), now
        return reading


class Sampler:
    def __init__(self, fleet: Fleet) -> None:
        self.span: float = TICK  # The seconds between the last two readings.
        self._fleet = fleet
        self._meters: dict[str, _Meter] = {}
        self._counted: dict[str, list[float]] = {}
        self._read_at = time.monotonic()

    def begin(self) -> None:
        """What was counted before this supervisor began is in the store already."""
        now = self._read_at = time.monotonic()
        for agent in self._fleet.agents.values():
            if agent.workers or agent.tallies or agent.failures.total_restarts:
                self.watch([agent.name])
                meter = self._meters[agent.name]
                meter.read(self._growth(agent), now, 0)
                meter.last = Reading(memory=meter.last.memory)

    def watch(self, names: Iterable[str]) -> None:
        """These agents have done something, so the next few readings include them."""
        now = time.monotonic()
        for name in names:
            if agent := self._fleet.agents.get(name):
                if name not in self._meters:
                    self._meters[name] = _Meter(agent, self._read_at)
                self._meters[name].note_activity(now)

    def add_spending(self, name: str, spent: Spent) -> None:
        self.watch([name])
        if meter := self._meters.get(name):
            meter.spent += spent

    def forget(self, name: str) -> None:
        self._meters.pop(name, None)
        self._counted.pop(name, None)

    def latest(self) -> dict[str, Reading]:
        return {name: meter.last for name, meter in self._meters.items()}

    async def read(self) -> dict[str, Reading]:
        """The fleet's reading, and those of the agents that are due and have used anything."""
        now, readings, parts = time.monotonic(), {}, []
        self.span, self._read_at = now - self._read_at, now
        async for name in in_slices(list(self._meters)):
            if (meter := self._meters.get(name)) is None:
                continue
            if not meter.is_quiet(now) or now - meter.read_at > QUIET_INTERVAL - TICK / 2:
                had_memory = meter.last.memory
                reading = meter.read(self._growth(meter.agent), now, now - meter.read_at)
                if had_memory or reading.memory or reading.has_events:
                    readings[name] = reading
                parts.append(reading)
            elif meter.last.memory or meter.agent.workers:
                parts.append(meter.last.carried_on())
            else:
                del self._meters[name]
        current = {name: it for name, it in readings.items() if name in self._meters}
        return current | {FLEET: together(parts, self.span)}

    def _growth(self, agent: ManagedAgent) -> list[float]:
        counts = _counts(agent)
        before = self._counted.get(agent.name, [0] * len(counts))
        self._counted[agent.name] = counts
        return [now - then for now, then in zip(counts, before, strict=True)]


def _counts(agent: ManagedAgent) -> list[float]:
    """Its restarts, errors, seconds and latency buckets."""
    tallies = agent.tallies.values()
    statuses = (pair for tally in tallies for pair in tally.statuses.items())
    errors = sum(count for status, count in statuses if status >= 400 and status != CALLER_LEFT)
    buckets = map(sum, zip([0] * BUCKETS, *(tally.buckets for tally in tallies), strict=True))
    return [agent.failures.total_restarts, errors, sum(it.seconds for it in tallies), *buckets]
