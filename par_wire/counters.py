"""Counts calls. A worker counts those from other agents, which the supervisor never sees."""

import asyncio
from bisect import bisect_left
from collections import defaultdict

from par_wire.errors import AgentError

# Upper bounds in seconds, from an echo to a long conversation with a model.
LATENCY_BOUNDS = (0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300)
CALLER_LEFT = 499
MOST_SPANS = 2048


class Tally:
    __slots__ = ("buckets", "seconds", "statuses")

    def __init__(self) -> None:
        self.statuses: defaultdict[int, int] = defaultdict(int)
        self.buckets = [0] * (len(LATENCY_BOUNDS) + 1)
        self.seconds = 0.0

    def add(self, status: int, seconds: float) -> None:
        self.statuses[status] += 1
        self.buckets[bisect_left(LATENCY_BOUNDS, seconds)] += 1
        self.seconds += seconds


def status_after(error: BaseException) -> int:
    if isinstance(error, AgentError):
        return error.status
    return CALLER_LEFT if isinstance(error, asyncio.CancelledError | GeneratorExit) else 500
