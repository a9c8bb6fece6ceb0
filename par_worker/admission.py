"""The door of a worker: who may call, how many at once, and what is in flight."""

import asyncio
import contextlib
import time
from collections.abc import Mapping
from typing import Any

from par_worker.context import Context
from par_worker.errors import overloaded
from par_worker.http.messages import RequestIds
from par_worker.runtime import Runtime
from par_worker.tickets import TicketChecker
from par_worker.tracing import TRACE

TICKET = "par-ticket"
DEPTH = "par-depth"
REQUEST_ID = "x-request-id"


class Admission:
    def __init__(self, runtime: Runtime, ticket_key: str | None) -> None:
        self._runtime = runtime
        self._tickets = TicketChecker(ticket_key, runtime.manifest.timeout)
        self._ids = RequestIds()
        self._calls: set[asyncio.Task[Any]] = set()
        self._last_call = time.monotonic()

    def context(self, ticket: str, request_id: str | None, timeout: float | None) -> Context:
        caller = self._tickets.caller(ticket)
        request_id = self._ids.choose(request_id)
        return Context(self._runtime, caller, request_id, timeout=timeout)

    def grpc_context(self, metadata: Mapping[str, Any], timeout: float | None) -> Context:
        ctx = self.context(metadata.get(TICKET, ""), metadata.get(REQUEST_ID), timeout)
        if DEPTH in metadata and metadata[DEPTH].isdecimal():
            ctx.depth = int(metadata[DEPTH])
        elif ctx.caller.agent is not None:
            ctx.depth = 1
        ctx.traceparent = metadata.get(TRACE)
        return ctx

    def enter(self) -> asyncio.Task[Any]:
        """Count the current task as a call, until `leave`."""
        if len(self._calls) >= self._runtime.limits.in_flight:
            raise overloaded(self._runtime.info.name, self._runtime.limits.in_flight)
        task = asyncio.current_task()
        assert task is not None
        self._calls.add(task)
        return task

    def leave(self, task: asyncio.Task[Any]) -> None:
        self._calls.discard(task)
        self._last_call = time.monotonic()

    def idle_for(self) -> float:
        return 0.0 if self._calls else time.monotonic() - self._last_call

    async def calls_finished(self) -> None:
        while self._calls:
            await asyncio.wait(set(self._calls))

    async def drain(self, seconds: float) -> None:
        """Let calls finish for this long, then cancel the rest."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self.calls_finished()
        for task in self._calls:
            task.cancel()
