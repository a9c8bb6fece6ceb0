"""Counters that only rise, summed from figures that reset with each worker or upgrade."""

from collections import Counter
from weakref import WeakKeyDictionary

from par_supervisor.agents.agent import ManagedAgent
from par_supervisor.features.runs.model import RunState
from par_supervisor.workers.worker import Worker


class Totals:
    def __init__(self) -> None:
        self.runs: Counter[RunState] = Counter()
        self._restarts = 0
        self._restarts_seen = 0
        self._cpu = 0.0
        self._cpu_seen: WeakKeyDictionary[Worker, float] = WeakKeyDictionary()

    def restarts(self, agent: ManagedAgent) -> int:
        """Total restarts. Call it at each change of the agent too: an upgrade resets the count."""
        self._restarts += max(0, agent.restarts - self._restarts_seen)
        self._restarts_seen = agent.restarts
        return self._restarts

    def cpu_seconds(self, agent: ManagedAgent) -> float:
        """Total CPU time. What a worker uses between the last reading and its exit is missed."""
        for worker in (*agent.workers, *agent.retirement.workers):
            seen = self._cpu_seen.get(worker, 0.0)
            if not worker.exited.done() and (now := worker.process.group.cpu_seconds()) > seen:
                self._cpu += now - seen
                self._cpu_seen[worker] = now
        return self._cpu


_totals: WeakKeyDictionary[ManagedAgent, Totals] = WeakKeyDictionary()


def totals_of(agent: ManagedAgent) -> Totals:
    return _totals.get(agent) or _totals.setdefault(agent, Totals())
