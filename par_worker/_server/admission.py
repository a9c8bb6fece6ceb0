"""Admission control: who may call this worker, how many at once, and what is in flight."""

import asyncio
import contextlib
import time

from par_wire.errors import AgentError, overloaded
from par_wire.headers import DEPTH, IDEMPOTENCY_KEY, REQUEST_ID, TICKET, TRACE
from par_wire.http.messages import RequestIds
from par_wire.interrupts import Interruptible
from par_wire.messages import EndStreams, Withdraw
from par_wire.rpc.status import Call, abort, metadata_of
from par_wire.stalls import end_unread
from par_wire.tickets import Caller, TicketChecker
from par_worker._runtime.runtime import Runtime
from par_worker.context import Context


class AdmittedCall(Interruptible):
    """Counts as a call in flight for as long as its `with` block runs."""

    __slots__ = ("_admission", "ctx", "streaming")

    def __init__(self, admission: "Admission", ctx: Context) -> None:
        super().__init__(admission.calls)
        self.ctx = ctx
        self.streaming = False  # Whether it may go on past the agent's timeout.
        self._admission = admission

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        self._admission.last_call = time.monotonic()
        super().__exit__(kind, error, trace)
        if isinstance(error, Exception):  # A framework may have made its own of the cancellation.
            self.raise_if_interrupted()

    @property
    def is_alone(self) -> bool:
        """Whether its worker has no other call."""
        return len(self._admission.calls) == 1

    def raise_if_interrupted(self) -> None:
        if self.cause is not None:
            raise self.cause from None


class Admission:
    def __init__(self, runtime: Runtime, ticket_key: str | None) -> None:
        self._runtime = runtime
        self._tickets = TicketChecker(ticket_key, runtime.manifest.timeout)
        self._ids = RequestIds()
        self.calls: set[AdmittedCall] = set()
        self.last_call = time.monotonic()

    def context(self, ticket: str, request_id: str | None, timeout: float | None) -> Context:
        caller = self._tickets.caller(ticket)
        request_id = self._ids.choose(request_id)
        return Context(self._runtime, caller, request_id, timeout=timeout)

    async def grpc_context(self, call: Call) -> Context:
        """The same for a gRPC call, which is aborted if its ticket is refused."""
        metadata, timeout = metadata_of(call), call.time_remaining()
        try:
            ctx = self.context(metadata.get(TICKET, ""), metadata.get(REQUEST_ID), timeout)
        except AgentError as error:
            await abort(call, error)
        if DEPTH in metadata and metadata[DEPTH].isdecimal():
            ctx.depth = int(metadata[DEPTH])
        elif ctx.caller.agent is not None:
            ctx.depth = 1
        ctx.traceparent = metadata.get(TRACE)
        ctx.idempotency_key = metadata.get(IDEMPOTENCY_KEY)
        return ctx

    def admit(self, ctx: Context) -> AdmittedCall:
        limit, timeout = self._runtime.limits.in_flight, self._runtime.manifest.timeout
        if len(self.calls) >= limit and len(self.calls) - end_unread(self.calls, timeout) >= limit:
            raise overloaded(self._runtime.info.name, limit)
        return AdmittedCall(self, ctx)

    def idle_for(self) -> float:
        return 0.0 if self.calls else time.monotonic() - self.last_call

    async def calls_finished(self) -> None:
        while self.calls:
            await asyncio.wait({call.task for call in self.calls})

    async def withdraw(self, message: Withdraw) -> None:
        caller, cause = Caller(message.agent, message.principal), AgentError(*message.cause)
        self._tickets.withdraw(caller, message.newest, cause)
        for call in self.calls:
            if call.ctx.caller == caller and call.ctx.run is None:
                call.interrupt(cause)

    async def end_streams(self, message: EndStreams) -> None:
        """Other calls end within their timeout, and runs may take as long as they need."""
        for call in self.calls:
            if call.streaming:
                call.interrupt(AgentError(*message.cause))

    async def drain(self, seconds: float, cause: AgentError) -> None:
        """Let calls finish for this long, then end the rest with this error."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self.calls_finished()
        for call in self.calls:
            call.interrupt(cause)
