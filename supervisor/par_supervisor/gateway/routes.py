"""Carries an HTTP request or a WebSocket to an agent's own app, and its reply back."""

import json
from functools import partial
from urllib.parse import parse_qsl

from par_supervisor.gateway.observed import OWN_ROUTE
from par_supervisor.gateway.proxy import AgentRequest, pass_or_cut, public_headers
from par_supervisor.workers.worker import Worker
from par_wire.counters import CALLER_LEFT
from par_wire.errors import AgentError
from par_wire.headers import REQUEST_ID, TICKET, TRACE
from par_wire.http.exchange import exchange_of
from par_wire.http.messages import Headers, send_json
from par_wire.http.program import for_program
from par_wire.http.relay import (
    IncomingBody,
    end_to_end,
    header_lines,
    reply_headers,
    request_target,
)
from par_wire.http.upstream_connection import Broken, UpstreamConnection
from par_wire.http.websocket import relay_websocket
from par_wire.interrupts import Interruptible

_OURS = (b"par-", b"x-forwarded-for", b"x-forwarded-pr", b"x-request-id")
# A process's sockets close a moment before its exit can be collected.
_EXIT_SHOWS_WITHIN = 0.25


async def proxy_route(request: AgentRequest, scheme: bytes) -> None:
    """For the agent's own app, or one of the worker's pages."""
    agent = request.agent
    if request.scope["type"] == "websocket":
        headers = _forwarded_headers(request, scheme)
        await agent.router.call(_slot(request), partial(_relay, request, headers))
    elif request.path == b"/health":

        async def ask(worker: Worker) -> None:
            headers, body = _forwarded_headers(request, scheme), await _read_start(request)
            await _exchange(request, headers, body, worker)

        if not await agent.check_health(ask):
            idle = {"status": "idle", "name": agent.name}
            await send_json(request.send, json.dumps(idle).encode())
    else:
        with request.observed(OWN_ROUTE) as seen:
            headers = _forwarded_headers(request, scheme, seen.trace)
            exchange = partial(_exchange, request, headers, await _read_start(request))
            seen.status = await agent.router.call(_slot(request), exchange, seen)


def _slot(request: AgentRequest) -> int | None:
    catalogue, query = request.agent.catalogue, request.scope["query_string"].decode("latin-1")
    # Reversed, so that of a repeated field the first counts.
    return catalogue.slot_for_fields(dict(parse_qsl(query)[::-1]) if catalogue.affinity else {})


async def _read_start(request: AgentRequest) -> IncomingBody:
    body = request.body()
    await body.read_start()
    return body


def _forwarded_headers(request: AgentRequest, scheme: bytes, trace: str | None = None) -> Headers:
    if b"service-worker" in request.headers and not request.own_origin:
        # Even within its own scope, it could make up a page with the dashboard's opener policy.
        message = "A service worker needs the agent's own host name, such as NAME.localhost."
        raise AgentError("forbidden", message, 403)
    given = request.scope["headers"]
    clients = [value for name, value in given if name == b"x-forwarded-for"]
    clients.append((request.scope["client"] or ("unknown",))[0].encode())
    headers = [header for header in end_to_end(given) if not header[0].startswith(_OURS)]
    if trace:
        headers = [header for header in headers if header[0] != b"traceparent"]
        headers += [(b"traceparent", trace.encode()), (TRACE.encode(), trace.encode())]
    if not request.own_origin:
        headers.append((b"x-forwarded-prefix", f"/agents/{request.agent.name}".encode()))
    return [
        *headers,
        (b"x-forwarded-for", b", ".join(clients)),
        (b"x-forwarded-proto", scheme),
        (REQUEST_ID.encode(), request.id.encode()),
    ]


def _with_ticket(request: AgentRequest, headers: Headers) -> Headers:
    """Added last, as a ticket could expire while the request waits for its body or a worker."""
    ticket = request.agent.tickets.for_client(request.principal)
    return [*headers, (TICKET.encode(), ticket.encode())]


async def _relay(request: AgentRequest, headers: Headers, worker: Worker) -> None:
    asgi = request.scope, request.receive, request.send
    target, headers = request_target(request.path, request.scope), _with_ticket(request, headers)
    # A WebSocket counts only where versions are compared, and its length does not.
    watch, was_cut = request.agent.watch, False

    async def on_cut() -> None:
        nonlocal was_cut
        was_cut = True
        await _raise_if_ended(worker)

    status = CALLER_LEFT
    try:
        status = await relay_websocket(*asgi, worker.client.http_socket, target, headers, on_cut)
    except Broken:
        was_cut = True
        raise
    finally:
        watch.count(worker, [(502 if was_cut else status, 1)], 0.0)


async def _exchange(
    request: AgentRequest, headers: Headers, body: IncomingBody, worker: Worker
) -> int:
    method, target = request.scope["method"].encode(), request_target(request.path, request.scope)
    program = worker.client.program
    if program is None or not program.serves(request.path):
        lines = header_lines(_with_ticket(request, headers))
        reply = await worker.client.send(body.request(method, target, lines))
        return await _pass_back(request, headers, reply)
    request.agent.tickets.principals.add(request.principal)
    lines = header_lines(for_program(headers, request.principal))
    try:
        reply = await program.send(body.request(method, target, lines))
        if reply.complete:
            return await _pass_back(request, headers, reply)
        with Interruptible(program.streams):
            return await _pass_back(request, headers, reply)
    finally:
        program.note_call()


async def _pass_back(request: AgentRequest, sent: Headers, reply: UpstreamConnection) -> int:
    try:
        returned = [
            (name, _under_prefix(value, dict(sent)) if name == b"location" else value)
            for name, value in (
                reply_headers(reply) if request.own_origin else public_headers(reply)
            )
        ]
        exchange = exchange_of(request.receive)
        if reply.complete and (body := reply.take()):
            await exchange.reply_whole(reply.status, header_lines(returned), body)
            return reply.status
        return await pass_or_cut(reply, returned, request.send, exchange.send_now)
    finally:
        reply.release()


def _under_prefix(location: bytes, sent: dict[bytes, bytes]) -> bytes:
    """A redirect to one of the app's own paths must not leave /agents/NAME."""
    prefix, host = sent.get(b"x-forwarded-prefix", b""), sent.get(b"host", b"")
    site, path = b"", location
    for origin in (b"http://" + host, b"https://" + host):
        if location.startswith(origin + b"/"):
            site, path = sent[b"x-forwarded-proto"] + b"://" + host, location.removeprefix(origin)
    if not path.startswith(b"/") or path.startswith(b"//"):
        return location
    inside = (path.partition(b"?")[0] + b"/").startswith(prefix + b"/")
    return site + (path if inside else prefix + path)


async def _raise_if_ended(worker: Worker) -> None:
    """A WebSocket is also cut when its handler raises, which is no death of the worker."""
    if worker.told_to_exit or await worker.process.wait_exit(_EXIT_SHOWS_WITHIN):
        raise Broken
