"""A proxy for an entrypoint that runs its own HTTP or gRPC server, on inner ports."""

import asyncio
import contextlib
import json
import posixpath
from collections.abc import AsyncIterator
from functools import partial
from typing import Any
from urllib.parse import quote, unquote

import grpc

from apkg_tools.manifest import Export, Manifest
from par_wire.errors import AgentError, timed_out, worker_died
from par_wire.http.asgi import Receive, Scope, Send
from par_wire.http.connection import ON_DISCONNECT
from par_wire.http.relay import (
    IncomingBody,
    end_to_end,
    header_lines,
    pass_reply,
    reply_headers,
    request_target,
)
from par_wire.http.upstream import Upstream
from par_wire.http.upstream_connection import Broken, NotSent, UpstreamRequest
from par_wire.rpc.forward import forward, passed_metadata
from par_wire.rpc.status import Call, open_channel
from par_wire.spec import GRPC_PORT_OFFSET
from par_worker._exports.served import Body, ServedExport
from par_worker.context import Context, current_context

_POLL = 0.02
_PROBE = UpstreamRequest(b"GET /health HTTP/1.1\r\nhost: localhost\r\nconnection: close\r\n\r\n")


class InnerServer(grpc.GenericRpcHandler):
    """An ASGI app and a gRPC handler that pass everything on."""

    def __init__(self, manifest: Manifest, port: int) -> None:
        self._manifest = manifest
        self._port = port
        self._upstream = Upstream(port)
        self._channel = open_channel(f"127.0.0.1:{port + GRPC_PORT_OFFSET}")
        self.services = [export.service for export in manifest.exports if export.service]
        paths = [export for export in manifest.exports if export.kind == "http"]
        self.exports = {export.name: _PathExport(export, self._upstream) for export in paths}
        self._internal_paths = {
            _normal_path(unquote(_path_of(export).partition("?")[0]))
            for export in paths
            if export.internal
        }

    async def ready(self) -> None:
        """Wait until /health answers and, if it declares services, its gRPC port does."""
        while self.exports or not self.services:
            with contextlib.suppress(NotSent, Broken, TimeoutError):
                reply = await self._upstream.send(_PROBE, 5)
                reply.release()
                if reply.status < 500:
                    break
            await asyncio.sleep(_POLL)
        if self.services:
            await self._channel.channel_ready()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return
        if _normal_path(scope["path"].removeprefix(scope["root_path"])) in self._internal_paths:
            raise AgentError("internal_export", "Only other agents may call this path.", 403)
        target = request_target(scope["raw_path"].removeprefix(scope["root_path"].encode()), scope)
        headers = end_to_end(scope["headers"])
        try:
            if scope["type"] == "websocket":
                from par_wire.http.websocket import relay_websocket

                await relay_websocket(scope, receive, send, self._port, target, headers)
                return
            length = dict(scope["headers"]).get(b"content-length")
            body = IncomingBody(receive, None if length is None else int(length))
            await body.read_start()
            task = asyncio.current_task()
            scope[ON_DISCONNECT] = task and task.cancel
            lines = header_lines(headers) + b"connection: close\r\n"
            request = body.request(scope["method"].encode(), target, lines)
            reply = await self._upstream.send(request, self._manifest.timeout)
        except (NotSent, Broken):
            raise worker_died(self._manifest.name) from None
        except TimeoutError:
            raise timed_out(self._manifest.timeout) from None
        except asyncio.CancelledError:
            return
        try:
            with contextlib.suppress(Broken, TimeoutError, asyncio.CancelledError):
                await pass_reply(reply, reply_headers(reply), send)
        finally:
            reply.release()

    def service(self, handler_call_details: grpc.HandlerCallDetails) -> Any:
        method = handler_call_details.method
        return grpc.stream_stream_rpc_method_handler(partial(self._forward, method))

    async def _forward(self, method: str, requests: AsyncIterator[bytes], call: Call) -> None:
        internal = [f"/{e.service}/" for e in self._manifest.exports if e.internal and e.service]
        if method.startswith(tuple(internal)) and current_context().caller.agent is None:
            raise AgentError("internal_export", "Only other agents may call this service.", 403)
        try:
            await forward(self._channel, method, requests, call, passed_metadata(call))
        except Broken:
            raise worker_died(self._manifest.name) from None
        except NotSent:
            raise AgentError("unavailable", "The agent serves no gRPC of its own.", 501) from None


def _path_of(export: Export) -> str:
    return export.path or f"/exports/{export.name}"


def _normal_path(path: str) -> str:
    """One form for the spellings that some servers take for the same path."""
    return posixpath.normpath("/" + path.lstrip("/"))


class _PathExport(ServedExport):
    def __init__(self, declared: Export, upstream: Upstream) -> None:
        super().__init__(declared)
        self._upstream = upstream
        self._target = quote(_path_of(declared), safe="/%?=&").encode()

    async def call(self, body: Body, ctx: Context) -> bytes:
        data = (body.encode() if isinstance(body, str) else body) or b"{}"
        return await self._guarded(partial(self._result, data, ctx), ctx)

    async def _result(self, body: bytes, ctx: Context) -> bytes:
        status, output = await self._exchange(b"POST", body, ctx)
        if status == 405 and body.strip() == b"{}":  # The path may take only GET.
            status, output = await self._exchange(b"GET", b"", ctx)
        if status >= 300:
            raise AgentError.from_json(output, status)
        try:
            json.loads(output)
        except ValueError:
            return json.dumps(output.decode(errors="replace") or None).encode()
        return output

    async def _exchange(self, method: bytes, body: bytes, ctx: Context) -> tuple[int, bytes]:
        head = (
            b"%s %s HTTP/1.1\r\nhost: localhost\r\nconnection: close\r\nx-request-id: %s\r\n"
            b"content-type: application/json\r\ncontent-length: %d\r\n\r\n"
        ) % (method, self._target, ctx.request_id.encode(), len(body))
        try:
            reply = await self._upstream.send(
                UpstreamRequest(head + body), ctx.runtime.manifest.timeout + 1
            )
            try:
                return reply.status, await reply.read_all(ctx.runtime.limits.body)
            finally:
                reply.release()
        except (NotSent, Broken):
            raise worker_died(ctx.agent.name) from None
