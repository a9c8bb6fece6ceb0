"""Counts calls. A worker counts those from other agents, which the supervisor never sees."""

import asyncio
import contextlib
from bisect import bisect_left
from collections import defaultdict
from typing import Any

from par_worker.errors import AgentError
from par_worker.link import Link

# Upper bounds in seconds, from an echo to a long conversation with a model.
LATENCY_BOUNDS = (0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300)
CALLER_LEFT = 499
MOST_SPANS = 2048
_REPORT_DELAY = 0.2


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


class Reporter:
    """Sends counts and spans to the supervisor in batches. With nothing to send, it never wakes."""

    def __init__(self, link: Link | None) -> None:
        self._link = link
        self._calls: defaultdict[str, Tally] = defaultdict(Tally)
        self._spans: list[dict[str, Any]] = []
        self._sending: asyncio.Task[None] | None = None

    def add_call(self, export: str, status: int, seconds: float) -> None:
        self._calls[export].add(status, seconds)
        self._send_soon()

    def add_span(self, span: dict[str, Any]) -> None:
        if len(self._spans) < MOST_SPANS:
            self._spans.append(span)
        self._send_soon()

    async def close(self) -> None:
        if self._sending is not None:
            self._sending.cancel()
        await self._send()

    def _send_soon(self) -> None:
        if self._sending is None and self._link is not None:
            self._sending = asyncio.create_task(self._send_later())

    async def _send_later(self) -> None:
        while self._calls or self._spans:
            await asyncio.sleep(_REPORT_DELAY)
            await self._send()
        self._sending = None

    async def _send(self) -> None:
        if self._link is None or not (self._calls or self._spans):
            return
        calls = {
            export: {"statuses": tally.statuses, "buckets": tally.buckets, "seconds": tally.seconds}
            for export, tally in self._calls.items()
        }
        spans, self._spans = self._spans, []
        self._calls.clear()
        with contextlib.suppress(AgentError):  # The supervisor has gone.
            await self._link.request("observed", calls=calls, spans=spans)
