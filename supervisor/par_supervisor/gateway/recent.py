"""Holds ended calls until they are stored. Past a quota, a call costs only the check for room."""

from collections import defaultdict
from time import time
from typing import NamedTuple

from par_wire.call_pools import POOLS, pool_of

# Of each pool in one turn. Busy agents share the fleet's quota, so none crowds out another.
_FLEET_QUOTA = 1000
_LARGEST_SHARE = 500
_SMALLEST_SHARE = 2
_MOST_WAITING = 10_000


class EndedCall(NamedTuple):
    request_id: str
    agent: str
    export: str
    route: str
    caller: str | None
    principal: str | None
    status: int
    error: str | None
    started: float
    seconds: float
    run: str | None = None  # If set, this says only that the request started that run.


class RecentCalls:
    def __init__(self) -> None:
        self.on = False
        self.waiting: list[EndedCall] = []
        self._share = _LARGEST_SHARE
        self._taken: defaultdict[str, list[int]] = defaultdict(lambda: [0] * len(POOLS))

    def admits(self, agent: str, status: int, seconds: float) -> bool:
        """Whether to add such a call to `waiting`. If so, it has used up one place."""
        taken, pool = self._taken[agent], pool_of(status, seconds)
        if taken[pool] >= self._share or len(self.waiting) >= _MOST_WAITING:
            return False
        taken[pool] += 1
        return True

    def note_run(self, request_id: str | None, agent: str, run: str) -> None:
        """A call to a durable export became this run, whose work bears the run's id."""
        if self.on and request_id and self.admits(agent, 202, 0):
            link = EndedCall(request_id, agent, "", "run", None, None, 202, None, time(), 0, run)
            self.waiting.append(link)

    def next_turn(self) -> list[str]:
        """Renews the quotas. Returns the agents that were called in the turn that ends."""
        called = list(self._taken)
        self._taken.clear()
        self._share = max(_SMALLEST_SHARE, min(_LARGEST_SHARE, _FLEET_QUOTA // (len(called) or 1)))
        return called


RECENT_CALLS = RecentCalls()
