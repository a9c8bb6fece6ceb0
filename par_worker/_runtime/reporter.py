"""Reports a worker's counts and spans to the supervisor."""

import asyncio
import contextlib
from collections import defaultdict
from typing import Any

from par_wire.counters import MOST_SPANS, Tally
from par_wire.errors import AgentError
from par_wire.link import Link
from par_wire.messages import Observed

_REPORT_DELAY = 0.2
_SPANS_PER_REPORT = 128  # Few enough to fit one message on the link.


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
        """Send what has been collected so far. What is added meanwhile may wait for next time."""
        for _ in range(len(self._spans) // _SPANS_PER_REPORT + 1):
            if self._link is None or not (self._calls or self._spans):
                return
            calls = {
                name: {"statuses": each.statuses, "buckets": each.buckets, "seconds": each.seconds}
                for name, each in self._calls.items()
            }
            self._calls.clear()
            spans, self._spans = self._spans[:_SPANS_PER_REPORT], self._spans[_SPANS_PER_REPORT:]
            with contextlib.suppress(AgentError):  # The supervisor has gone.
                await self._link.ask(Observed(calls, spans))
