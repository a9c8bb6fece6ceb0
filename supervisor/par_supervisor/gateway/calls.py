"""Calls an export from inside the supervisor, for the protocols that end here."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial

from par_supervisor.agents.agent import ManagedAgent
from par_supervisor.auth.access import Access
from par_supervisor.bodies.affinity import slot_for_call
from par_supervisor.bodies.memory import Lease
from par_supervisor.bodies.transfer import read_result
from par_supervisor.gateway.observed import ObservedCall
from par_supervisor.workers.worker import WorkerProcess
from par_wire.errors import result_too_large, streaming_export
from par_wire.http.events import EVENT_STREAM, EventReader
from par_wire.http.reply import Broken, Reply, Request

# The worker's own 504 should come first, as it also cancels the handler.
TIMEOUT_MARGIN = 1.0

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


def export_lines(agent: ManagedAgent, principal: str, request_id: str) -> bytes:
    """The headers that every request to a worker carries."""
    ticket = agent.tickets.for_client(principal)
    return f"par-ticket: {ticket}\r\nx-request-id: {request_id}\r\n".encode()


async def call_export(
    access: Access, call: ExportCall, on_item: OnItem | None = None
) -> bytes | None:
    """The result as JSON; or None, after a streaming export has given its items to `on_item`.

    Failures are AgentErrors. Cancelling this cancels the handler.
    """
    agent = call.agent
    affinity = agent.catalogue.affinity
    timeout = agent.revision.manifest.timeout
    seen = ObservedCall(agent, call.export, call.route, call.request_id, call.traceparent)
    with seen, access.calling(agent.name, call.principal):
        slot = await slot_for_call(affinity, call.export, call.body) if affinity else None
        return await agent.router.call(slot, timeout, partial(_exchange, call, seen, on_item))


async def _exchange(
    call: ExportCall, seen: ObservedCall, on_item: OnItem | None, worker: WorkerProcess
) -> bytes | None:
    lines = export_lines(call.agent, call.principal, call.request_id) + seen.header_line
    if call.timeout is not None:
        lines += b"par-timeout: %.3f\r\n" % call.timeout
    head = b"POST /exports/%s HTTP/1.1\r\n%scontent-length: %d\r\n\r\n"
    request = Request.whole(head % (call.export.encode(), lines, len(call.body)), call.body)
    reply = await worker.upstream.send(request, worker.revision.manifest.timeout + TIMEOUT_MARGIN)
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


async def _read_events(reply: Reply, on_item: OnItem, limit: int, lease: Lease) -> None:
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
