"""Calls an export from inside the supervisor, for the protocols that end here."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from par_supervisor.agents.agent import ManagedAgent
from par_supervisor.auth.access import Access
from par_supervisor.bodies.memory import Lease
from par_supervisor.bodies.transfer import read_result
from par_supervisor.gateway.observed import ObservedCall
from par_supervisor.workers.client import WholeBody
from par_supervisor.workers.worker import Worker
from par_wire.errors import AgentError, result_too_large, streaming_export
from par_wire.headers import TIMEOUT, WHOLE, call_lines
from par_wire.http.events import EVENT_STREAM, EventReader
from par_wire.http.upstream_connection import Broken, UpstreamConnection

OnItem = Callable[[bytes], Awaitable[None]]


@dataclass(frozen=True)
class ExportCall:
    agent: ManagedAgent
    export: str
    body: bytes
    principal: str
    request_id: str
    lease: Lease  # It must already cover the body.
    timeout: float | None = None
    route: str = "grpc"
    traceparent: str | bytes | None = None
    prefix: str = ""  # Of the name that the worker is asked for. See `par_wire.mcp.RAW`.
    idempotency_key: str | None = None


class RunUnfinished(AgentError):
    """The call became a run, which now waits or is slow. HTTP answers 202 with it instead."""

    def __init__(self, run_id: str, state: str, run: dict[str, Any]) -> None:
        message = (
            f"The call goes on as the run {run_id}, which is {state}. "
            f"See: par-supervisor runs show {run_id}"
        )
        super().__init__("run_unfinished", message, 409, run)


async def call_export(
    access: Access, call: ExportCall, on_item: OnItem | None = None
) -> bytes | None:
    """The result as JSON; or None, after a streaming export has given its items to `on_item`.

    Failures are AgentErrors. Cancelling this cancels the handler.
    """
    agent = call.agent
    if call.export in agent.catalogue.durable:  # Each attempt is observed by itself.
        with access.calling(agent.name, call.principal):
            return await agent.shared.call_as_run(call, on_item)
    seen = ObservedCall(
        agent, call.export, call.route, call.request_id, call.traceparent, call.principal
    )
    with seen, access.calling(agent.name, call.principal):
        slot = await agent.catalogue.slot_for_input(call.export, call.body)
        return await agent.router.call(slot, partial(_exchange, call, seen, on_item), seen)


async def _exchange(
    call: ExportCall, seen: ObservedCall, on_item: OnItem | None, worker: Worker
) -> bytes | None:
    ticket = call.agent.tickets.for_client(call.principal)
    deadline = "" if call.timeout is None else f"{TIMEOUT}: {call.timeout:.3f}\r\n"
    whole = "" if on_item else f"{WHOLE}: 1\r\n"
    lines = call_lines(ticket, call.request_id, seen.trace, deadline + whole)
    reply = await worker.client.call_export(call.prefix + call.export, lines, WholeBody(call.body))
    limit = call.agent.router.max_body
    try:
        if EVENT_STREAM not in reply.headers:
            return await read_result(reply, limit, call.lease)
        if on_item is None:
            raise streaming_export(call.export)
        await _read_events(reply, on_item, limit, call.lease)
        return None
    except OverflowError:
        raise result_too_large(limit) from None
    finally:
        reply.release()


async def _read_events(
    reply: UpstreamConnection, on_item: OnItem, limit: int, lease: Lease
) -> None:
    events = EventReader()
    while True:
        for item in events.feed(chunk := await reply.read()):
            await on_item(item)
        if events.error is not None:
            raise events.error
        if events.pending > limit:
            raise OverflowError
        await lease.cover(events.pending)
        if reply.complete and not chunk:
            break
    if not events.done:
        raise Broken
