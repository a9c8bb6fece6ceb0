"""A worker's ASGI app. It dispatches exports by hand, which is five times faster than a router."""

import asyncio
from functools import partial

from par_wire.errors import AgentError
from par_wire.headers import REPLY, REQUEST_ID, RUN, TICKET, TIMEOUT, TRACE, WHOLE
from par_wire.http.asgi import Message, Receive, Scope, Send
from par_wire.http.connection import ON_DISCONNECT
from par_wire.http.events import error_event
from par_wire.http.exchange import exchange_of
from par_wire.http.messages import WEBSOCKET_OPEN, ClientGone, read_body, send_error, send_json
from par_wire.huge_pages import VERY_LARGE, make_room
from par_wire.interrupts import Interrupted
from par_worker._exports.agent import Agent
from par_worker._exports.attempt import carry_out
from par_worker._exports.hints import add_hint
from par_worker._program.exports import HandedReply, PathExport
from par_worker._server.admission import Admission, AdmittedCall
from par_worker._server.frameworks import PublicPrefix
from par_worker._server.pages import Pages
from par_worker._server.streams import STREAMS_EVENTS, send_stream
from par_worker.context import CURRENT, Context

_TICKET = TICKET.encode()
_REPLY = REPLY.encode()
_RUN = RUN.encode()
_TIMEOUT = TIMEOUT.encode()
_TRACE = TRACE.encode()
_WHOLE = WHOLE.encode()
_REQUEST_ID = REQUEST_ID.encode()


class WorkerApp:
    def __init__(self, agent: Agent, admission: Admission, supervised: bool) -> None:
        self._prefix = PublicPrefix(agent.app, supervised)
        self._agent = agent
        self._admission = admission
        self._pages = Pages(agent)
        self._paths = {f"/exports/{name}": name for name in agent.exports}
        if any(export.declared.whole_body for export in agent.exports.values()):
            self._paths["/invoke"] = "invoke"

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            if self._agent.app is not None:
                await self._agent.app(scope, receive, send)
            return
        headers: dict[bytes, bytes] = dict(scope["headers"])
        request_id = headers.get(_REQUEST_ID, b"").decode("latin-1")
        try:
            timeout = float(headers[_TIMEOUT]) if _TIMEOUT in headers else None
            ticket = headers.get(_TICKET, b"").decode("latin-1")
            ctx = self._admission.context(ticket, request_id, timeout)
        except AgentError as error:
            if scope["path"] == "/health" and scope["type"] == "http":
                await send_json(send, b'{"status":"ok"}')  # For probes; the agent isn't asked.
            else:
                await send_error(scope, send, error, "")
            return
        if _TRACE in headers:
            ctx.traceparent = headers[_TRACE].decode("latin-1")
        if (size := int(headers.get(b"content-length", 0))) >= VERY_LARGE:
            make_room(min(size, ctx.runtime.limits.body))
        try:
            await self._route(scope, receive, send, ctx, headers)
        except AgentError as error:
            if scope["type"] != "http" or not exchange_of(receive).response_started:
                await send_error(scope, send, error, ctx.request_id)
            elif scope.get(STREAMS_EVENTS):
                event = error_event(error, ctx.request_id)
                await send({"type": "http.response.body", "body": event})
            elif not isinstance(error, Interrupted):
                raise  # Too late to tell the caller, so it is logged.
        except (ClientGone, asyncio.CancelledError):
            pass

    async def _route(
        self, scope: Scope, receive: Receive, send: Send, ctx: Context, headers: dict[bytes, bytes]
    ) -> None:
        path = scope["path"]
        if path == "/health":  # Not counted as a call, so that probes keep no agent awake.
            await self._own_route(scope, receive, send, ctx, headers)
            return
        with self._admission.admit(ctx) as call:
            name = self._paths.get(path)
            if (
                name is None
                and path.startswith("/exports/")
                and not self._agent.manifest.serves_itself
            ):
                name = path.removeprefix("/exports/")
            if name is None:
                await self._own_route(scope, receive, _watched(send, scope, call), ctx, headers)
                call.raise_if_interrupted()  # The app may have caught the cancellation.
                return
            if _RUN in headers:
                scope[ON_DISCONNECT] = call.task.cancel
                key = headers[_RUN].decode("latin-1")
                try:
                    find = partial(self._agent.export_of_run, name, ctx.caller)
                    await send_json(
                        send, await carry_out(find, key, ctx, partial(read_body, receive))
                    )
                except (asyncio.CancelledError, AgentError) as error:
                    if isinstance(error, AgentError) and call.cause is None:
                        raise
                    # Any reply to a run is the handler's own, so one that is cut off gets none.
                    exchange_of(receive).abort()
                return
            export = self._agent.export(name, ctx.caller)
            if scope.get("method") != "POST":
                raise AgentError("method_not_allowed", "Call an export with POST.", 405)
            if _REPLY in headers and isinstance(export, PathExport):
                scope[ON_DISCONNECT] = call.task.cancel
                outputs = export.translate(HandedReply(headers[_REPLY], receive), ctx)
                await send_stream(outputs, call, exchange_of(receive))
                return
            exchange, limit = exchange_of(receive), ctx.runtime.limits.body
            body = exchange.small_body(limit) or await read_body(receive, limit)
            scope[ON_DISCONNECT] = call.task.cancel
            if export.streaming or (export.may_stream and _WHOLE not in headers):
                await send_stream(export.stream(body, ctx), call, exchange)
            else:
                await exchange.reply_json(await export.call(body, ctx))

    async def _own_route(
        self, scope: Scope, receive: Receive, send: Send, ctx: Context, headers: dict[bytes, bytes]
    ) -> None:
        path = scope["path"]
        scope["headers"] = [header for header in scope["headers"] if header[0] != _TICKET]
        if _TICKET in headers:
            self._prefix.apply(scope, headers.get(b"x-forwarded-prefix", b""))
            _as_the_client_sent_it(scope, headers)
        CURRENT.set(ctx)
        scope[ON_DISCONNECT] = ctx.cancel
        try:
            await self._pages.serve(path, scope, receive, send)
        except Exception as error:
            add_hint(error)
            raise


def _watched(send: Send, scope: Scope, call: AdmittedCall) -> Send:
    """Wrap `send` to mark the call when the app streams, and to raise once it is interrupted."""

    async def watched(message: Message) -> None:
        call.raise_if_interrupted()
        if message["type"] == "websocket.accept":
            call.streaming = scope["state"][WEBSOCKET_OPEN] = True
        elif message.get("more_body"):
            call.streaming = True
        await send(message)

    return watched


def _as_the_client_sent_it(scope: Scope, headers: dict[bytes, bytes]) -> None:
    """Give the app the client's scheme and address, and not those of the supervisor's socket."""
    if headers.get(b"x-forwarded-proto") == b"https":
        scope["scheme"] = "https" if scope["type"] == "http" else "wss"
    if forwarded := headers.get(b"x-forwarded-for"):
        scope["client"] = (forwarded.rpartition(b",")[2].strip().decode("latin-1"), 0)
    scope["server"] = None
