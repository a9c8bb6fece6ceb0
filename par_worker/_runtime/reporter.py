"""Reports a worker's counts and spans to the supervisor."""

import asyncio
import contextlib
from collections import defaultdict
from typing import Any

from par_wire.call_pools import POOLS, pool_of
from par_wire.counters import MOST_SPANS, Tally
from par_wire.errors import AgentError
from par_wire.link import Link
from par_wire.messages import Observed, Report

_REPORT_DELAY = 0.2
_SPANS_PER_REPORT = 128  # Few enough to fit one message on the link.
_ENDED_PER_REPORT = 50
_MOST_ENDED = 200  # Of each pool, between two batches.


class Reporter:
    """Sends counts and spans to the supervisor in batches. With nothing to send, it never wakes."""

    def __init__(self, link: Link | None) -> None:
        self._link = link
        self._ended: list[tuple[Any, ...]] = []
        self._taken = [0] * len(POOLS)
        self._calls: defaultdict[str, Tally] = defaultdict(Tally)
        self._spans: list[dict[str, Any]] = []
        self._sending: asyncio.Task[None] | None = None
        self._hurrying: asyncio.Task[None] | None = None
        self._failed = False

    def add_call(self, export: str, status: int, seconds: float) -> None:
        self._calls[export].add(status, seconds)
        self._send_soon()
        if status >= 500 and self._link is not None:  # This worker may be a canary's.
            self._failed = True
            self._hurrying = self._hurrying or asyncio.create_task(self._send_failures())

    async def report(self, _asked: Report) -> None:
        await self._send()

    def add_span(self, span: dict[str, Any]) -> None:
        if len(self._spans) < MOST_SPANS:
            self._spans.append(span)
        self._send_soon()

    def admits(self, status: int, seconds: float) -> bool:
        """Whether there is room for such a call in `add_ended`. If so, it has used up one place."""
        pool = pool_of(status, seconds)
        self._taken[pool] += 1
        return self._taken[pool] <= _MOST_ENDED and self._link is not None

    def add_ended(self, *facts: Any) -> None:
        """As `Observed.ended` lists them."""
        self._ended.append(facts)
        self._send_soon()

    async def close(self) -> None:
        for task in filter(None, (self._sending, self._hurrying)):
            task.cancel()
        await self._send()

    def _send_soon(self) -> None:
        if self._sending is None and self._link is not None:
            self._sending = asyncio.create_task(self._send_later())

    async def _send_failures(self) -> None:
        while self._failed:
            self._failed = False
            await self._send()
        self._hurrying = None

    async def _send_later(self) -> None:
        while self._calls or self._spans or self._ended:
            await asyncio.sleep(_REPORT_DELAY)
            self._taken = [0] * len(POOLS)
            await self._send()
        self._sending = None

    async def _send(self) -> None:
        """Send what has been collected so far. What is added meanwhile may wait for next time."""
        reports = len(self._spans) // _SPANS_PER_REPORT, len(self._ended) // _ENDED_PER_REPORT
        for _ in range(sum(reports) + 2):
            if self._link is None or not (self._calls or self._spans or self._ended):
                return
            calls = {
                name: {"statuses": each.statuses, "buckets": each.buckets, "seconds": each.seconds}
                for name, each in self._calls.items()
            }
            self._calls.clear()
            spans, self._spans = self._spans[:_SPANS_PER_REPORT], self._spans[_SPANS_PER_REPORT:]
            count = 0 if spans else _ENDED_PER_REPORT  # Either can fill a message.
            ended, self._ended = self._ended[:count], self._ended[count:]
            with contextlib.suppress(AgentError):  # The supervisor has gone.
                await self._link.ask(Observed(calls, spans, ended))
