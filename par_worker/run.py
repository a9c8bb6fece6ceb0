"""`ctx.run`: what a handler can do when its call is a run."""

from __future__ import annotations

import asyncio
import json
import math
import time
from typing import TYPE_CHECKING, Any

from par_wire.errors import AgentError
from par_wire.messages import (
    LARGEST_EVENT,
    LARGEST_VALUE,
    AttemptFacts,
    RecordKind,
    RunRecord,
    RunUsage,
    RunWait,
)
from par_worker._runtime.encoding import to_json

if TYPE_CHECKING:
    from par_worker.context import Context


class Run:
    """One attempt at a run. `key` names the attempt to the supervisor."""

    def __init__(self, ctx: Context, key: str, facts: AttemptFacts) -> None:
        self.id: str = facts.id
        self.attempt: int = facts.attempt
        self.step_mode: bool = facts.step
        self.checkpoint: Any = None
        self.earlier_usage: dict[str, Any] = facts.usage
        self.timeout = ctx.runtime.manifest.timeout
        # Until then, on the monotonic clock, none of its threads counts as hung.
        self.excused_until = 0.0
        self._ctx = ctx
        self._key = key
        self._pausing = asyncio.Lock()

    async def emit(self, event: dict[str, Any]) -> None:
        """Add an event for those who follow the run. It is on disk on return."""
        await self._record("event", _bounded(to_json(event)))

    async def save(self, checkpoint: Any) -> None:
        """Keep this for a later attempt, as its `checkpoint`. It is on disk on return."""
        data = portable(checkpoint, "checkpoint")
        await self._record("checkpoint", data)
        self.checkpoint = json.loads(data)

    async def pause(self, event: dict[str, Any]) -> None:
        """Pause the run with this event until it is resumed. The wait uses none of its timeout."""
        ctx = self._ctx
        async with self._pausing:
            due = ctx.timer.when() if ctx.timer else None
            left = self.timeout if due is None else due - ctx.runtime.loop.time()
            began = time.monotonic()
            self._end_in(None)
            try:
                await self._record("pause", _bounded(to_json(event)))
                self.step_mode = await ctx.runtime.ask_supervisor(RunWait(self._key))
            finally:
                self._end_in(left)
                if ctx.deadline is not None:
                    ctx.deadline += time.monotonic() - began

    async def set_timeout(self, seconds: float) -> None:
        """Time this attempt out `seconds` from now, in place of the agent's `timeout`."""
        self.timeout = seconds
        self._ctx.deadline = time.monotonic() + seconds
        self._end_in(seconds)

    async def add_item(self, item: bytes) -> None:
        await self._record("item", _bounded(item))

    async def report_usage(self, usage: dict[str, Any]) -> None:
        await self._ctx.runtime.ask_supervisor(RunUsage(self._key, usage))

    def _end_in(self, seconds: float | None) -> None:
        ctx = self._ctx
        self.excused_until = math.inf if seconds is None else time.monotonic() + seconds
        if ctx.timer is not None:
            ctx.timer.reschedule(None if seconds is None else ctx.runtime.loop.time() + seconds)

    async def _record(self, kind: RecordKind, value: bytes) -> None:
        await self._ctx.runtime.ask_supervisor(RunRecord(self._key, kind, value), len(value))


def portable(value: Any, what: str) -> bytes:
    """The value as JSON, if the link can carry it."""
    data = to_json(value)
    if (size := len(data)) > LARGEST_VALUE:
        message = (
            f"The {what} is {size:,} bytes of JSON, and the limit is {LARGEST_VALUE:,}. "
            "Keep large data in a file."
        )
        raise AgentError("too_large", message, 413)
    return data


def _bounded(event: bytes) -> bytes:
    """An event only reports on the work, so one that is too large doesn't fail it."""
    if len(event) <= LARGEST_EVENT:
        return event
    value = json.loads(event)
    kind = value.get("type") if isinstance(value, dict) else None
    return to_json({"type": kind and str(kind)[:100], "truncated": True, "bytes": len(event)})
