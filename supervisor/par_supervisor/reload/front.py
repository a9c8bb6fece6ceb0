"""Stands before both public ports. It holds new requests during a reload, then passes them on."""

import asyncio
import contextlib
import json
import os
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial
from pathlib import Path
from typing import Any

import grpc
from starlette.types import ASGIApp, Receive, Scope, Send

from par_supervisor.core.pending import PENDING, PendingRequest
from par_supervisor.gateway.proxy import end_with
from par_wire.errors import AgentError
from par_wire.http.connection import ON_DISCONNECT
from par_wire.http.exchange import exchange_of
from par_wire.http.messages import ClientGone
from par_wire.http.relay import (
    IncomingBody,
    end_to_end,
    header_lines,
    pass_reply,
    reply_headers,
    request_target,
)
from par_wire.http.upstream import Upstream
from par_wire.http.upstream_connection import Broken, NotSent
from par_wire.http.websocket import relay_websocket
from par_wire.rpc.forward import forward
from par_wire.rpc.status import Call, abort, open_channel

# Has the scheme and the client's address. It is believed only on the private socket.
_ORIGIN = b"par-passed-on"
_NO_TIMEOUT = 10**9
_GONE = ("unavailable", "The supervisor has stopped. Try again once it has restarted.", 503)


class Front(grpc.aio.ServerInterceptor):
    app: ASGIApp

    def __init__(self, sockets: Path) -> None:
        self._sockets = sockets
        self._hold: asyncio.Event | None = None
        self._passes_on = False

    def private_socket(self, protocol: str, pid: int | None = None) -> str:
        """Where a supervisor that took over takes the requests that earlier ones pass on."""
        return f"{self._sockets}/par-{pid or os.getpid()}.{protocol}"

    def pause(self, paused: bool) -> None:
        if self._hold is not None:
            self._hold.set()
        self._hold = asyncio.Event() if paused else None

    def pass_on_to(self, pid: int) -> None:
        """From now on, as every earlier supervisor will."""
        for protocol in ("http", "grpc"):
            link = self._sockets / f"next.{protocol}"
            link.symlink_to(self.private_socket(protocol, pid))
            link.replace(self._sockets / f"serving.{protocol}")
        self._passes_on = True
        assert self._hold is not None
        self._hold.set()

    def pending(self, older_than: float = 0) -> str | None:
        began_by = time.monotonic() - older_than
        waiting = (it for it in PENDING if it.began <= began_by and not it.has_answered())
        return next((f"the request for {request.name[:100]!r}" for request in waiting), None)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if self._hold is not None and await self._is_the_successors():
            await self._pass_http_on(scope, receive, send)
            return
        exchange = exchange_of(receive) if scope["type"] == "http" else None
        request = PendingRequest(scope["path"], exchange)
        try:
            await self.app(scope, receive, send)
        finally:
            request.end()

    async def passed_on(self, scope: Scope, receive: Receive, send: Send) -> None:
        """The app of the private socket."""
        if origin := dict(scope["headers"]).get(_ORIGIN):
            scope["scheme"], client = json.loads(origin)
            scope["client"] = client and tuple(client)
        await self(scope, receive, send)

    async def intercept_service(
        self, continuation: Callable[[Any], Awaitable[Any]], handler_call_details: Any
    ) -> Any:
        method = handler_call_details.method
        if self._hold is not None and await self._is_the_successors():
            return grpc.stream_stream_rpc_method_handler(partial(self._pass_grpc_on, method))
        if not method.startswith("/grpc.") and (task := asyncio.current_task()):
            task.add_done_callback(PendingRequest(method).end)
        return await continuation(handler_call_details)

    async def _is_the_successors(self) -> bool:
        while self._hold is not None and not self._passes_on:
            await self._hold.wait()
        return self._passes_on

    async def _pass_http_on(self, scope: Scope, receive: Receive, send: Send) -> None:
        """The reply says `Connection: close`, so the client's next request goes straight there."""
        address, target = f"{self._sockets}/serving.http", request_target(scope["raw_path"], scope)
        origin = json.dumps([scope["scheme"], scope["client"]]).encode()
        headers = [*end_to_end(scope["headers"]), (_ORIGIN, origin)]
        try:
            if scope["type"] != "http":
                await relay_websocket(scope, receive, send, address, target, headers)
                return
            exchange, length = exchange_of(receive), dict(headers).get(b"content-length")
            exchange.keep_alive, scope[ON_DISCONNECT] = False, exchange.task.cancel
            body = IncomingBody(receive, None if length is None else int(length))
            await body.read_start()
            request = body.request(scope["method"].encode(), target, header_lines(headers))
            reply = await Upstream(address, reuse=False).send(request, _NO_TIMEOUT)
            try:
                await pass_reply(reply, reply_headers(reply), send, exchange.send_now)
            finally:
                reply.release()
        except (NotSent, Broken):
            await end_with(AgentError(*_GONE), scope, receive, send, "")
        except (ClientGone, asyncio.CancelledError):
            pass

    async def _pass_grpc_on(self, method: str, requests: AsyncIterator[bytes], call: Call) -> None:
        """On a channel of its own, since one that stayed open would keep that supervisor alive."""
        given = call.invocation_metadata() or ()
        metadata = [(k, it) for k, it in given if not k.startswith(("grpc-", "user-agent"))]
        async with open_channel(f"unix:{self._sockets}/serving.grpc") as onward:
            with contextlib.suppress(NotSent, Broken):
                await forward(onward, method, requests, call, metadata)
                return
        await abort(call, AgentError(*_GONE), "")
