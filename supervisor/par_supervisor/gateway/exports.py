"""Carries an HTTP call to an export, and its result or its stream back."""

from collections.abc import Awaitable
from functools import partial

from starlette.types import Message

from par_supervisor.bodies.memory import BODY_MEMORY
from par_supervisor.bodies.transfer import read_request
from par_supervisor.gateway.durable import call_as_run
from par_supervisor.gateway.observed import ObservedCall
from par_supervisor.gateway.programs import hand_over, is_small, read_result
from par_supervisor.gateway.proxy import BETWEEN_EVENTS, AgentRequest, pass_or_cut, public_headers
from par_supervisor.workers.client import Body, WholeBody
from par_supervisor.workers.worker import Worker
from par_wire.errors import AgentError
from par_wire.headers import call_lines
from par_wire.http.events import DONE_EVENT, EVENT_STREAM
from par_wire.http.exchange import exchange_of
from par_wire.http.messages import JSON, Headers, read_body
from par_wire.http.program import export_lines
from par_wire.http.upstream_connection import UpstreamConnection

_LARGEST_ERROR = 16 * 1024  # Of an error's body, the part that is read for the record of the call.


async def proxy_export(request: AgentRequest, export: str) -> None:
    """Its handler sees no headers, so none are copied."""
    if export in request.agent.catalogue.durable:
        await call_as_run(request, export)
        return
    router = request.agent.router
    with request.observed(export) as seen:
        if request.agent.revision.manifest.command and is_small(request):
            await _call_program(request, seen)
        elif request.agent.catalogue.affinity:
            await _call_with_affinity(request, seen)
        elif (data := exchange_of(request.receive).small_body(router.max_body)) is not None:
            await router.call(None, partial(_exchange, request, seen, WholeBody(data)), seen)
        else:
            body = request.body(router.max_body)
            await body.read_start()
            await router.call(None, partial(_exchange, request, seen, body), seen)


async def _call_with_affinity(request: AgentRequest, seen: ObservedCall) -> None:
    """The input chooses the worker, so it is held whole until it has been sent."""
    agent = request.agent
    with BODY_MEMORY.lease(request.principal, agent.name) as lease:
        async with agent.router.receiving():
            data = await read_request(request.scope, request.receive, agent.router.max_body, lease)
            slot = await agent.catalogue.slot_for_input(seen.export, data)
        body = WholeBody(data, on_sent=partial(lease.shrink, 0))
        del data
        await agent.router.call(slot, partial(_exchange, request, seen, body), seen)


async def _call_program(request: AgentRequest, seen: ObservedCall) -> None:
    agent, slot = request.agent, None
    data = await read_body(request.receive, agent.router.max_body)
    if agent.catalogue.affinity:
        slot = await agent.catalogue.slot_for_input(seen.export, data)
    await agent.router.call(slot, partial(_exchange_with_program, request, seen, data), seen)


async def _exchange_with_program(
    request: AgentRequest, seen: ObservedCall, data: bytes, worker: Worker
) -> None:
    program = worker.client.program
    if program is None or seen.export not in program.targets:
        await _exchange(request, seen, WholeBody(data), worker)
        return
    request.agent.tickets.principals.add(request.principal)
    lines = export_lines(request.id, seen.trace, request.principal)
    try:
        reply = await program.post(seen.export, lines, data)
        try:
            body, is_result = await read_result(reply)
            if is_result and len(body) <= request.agent.router.max_body:
                await _send_result(request, body)
                return
            translated = hand_over(worker.client, seen.export, _lines(request, seen), reply, body)
            await _pass_on(request, seen, await translated)
        finally:
            reply.release()
    finally:
        program.note_call()


async def _exchange(request: AgentRequest, seen: ObservedCall, body: Body, worker: Worker) -> None:
    reply = await worker.client.call_export(seen.export, _lines(request, seen), body)
    await _pass_on(request, seen, reply)


def _lines(request: AgentRequest, seen: ObservedCall) -> bytes:
    return call_lines(request.agent.tickets.for_client(request.principal), request.id, seen.trace)


def _send_result(request: AgentRequest, result: bytes) -> Awaitable[None]:
    named = b"x-request-id: %s\r\n" % request.id.encode()
    return exchange_of(request.receive).reply_json(result, named)


async def _pass_on(request: AgentRequest, seen: ObservedCall, reply: UpstreamConnection) -> None:
    try:
        if _is_whole_result(reply):
            await _send_result(request, reply.take())
            return
        headers = [*public_headers(reply), (b"x-request-id", request.id.encode())]
        if EVENT_STREAM in headers:
            seen.status = await _pass_events(request, reply, headers)
        elif reply.status >= 400:
            await _pass_error(request, seen, reply, headers)
        else:
            seen.status = await pass_or_cut(reply, headers, request.send)
    finally:
        reply.release()


async def _pass_error(
    request: AgentRequest, seen: ObservedCall, reply: UpstreamConnection, headers: Headers
) -> None:
    body = bytearray()

    async def send(message: Message) -> None:
        body.extend(message.get("body", b"")[: _LARGEST_ERROR - len(body)])
        await request.send(message)

    seen.status = await pass_or_cut(reply, headers, send)
    seen.error = AgentError.from_json(bytes(body), seen.status)


async def _pass_events(request: AgentRequest, reply: UpstreamConnection, headers: Headers) -> int:
    """Returns the status to count. Between two events, the gateway can still add an error event."""
    await request.send({"type": "http.response.start", "status": reply.status, "headers": headers})
    ending, state, exchange = b"\n\n", request.scope["state"], exchange_of(request.receive)
    state[BETWEEN_EVENTS] = True

    def note_sent(part: bytes) -> None:
        nonlocal ending
        ending = (ending + part[-len(DONE_EVENT) :])[-len(DONE_EVENT) :]
        state[BETWEEN_EVENTS] = ending.endswith(b"\n\n")

    def send_now(part: bytes) -> bool:
        if sent := exchange.send_now(part):
            note_sent(part)
        return sent

    more = True
    while more:
        part = await reply.read(send_now)
        more = not reply.complete
        await request.send({"type": "http.response.body", "body": part, "more_body": more})
        note_sent(part)
    return 200 if ending == DONE_EVENT else 500


def _is_whole_result(reply: UpstreamConnection) -> bool:
    """The usual reply, which has nothing to pass on but its body."""
    headers = reply.headers
    return reply.complete and reply.status == 200 and len(headers) == 2 and headers[0] == JSON
