"""The worker's proxy to a program that runs its own HTTP or gRPC server."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator
from functools import cached_property, partial
from typing import Any

import grpc

from par_wire.errors import AgentError, timed_out, worker_died
from par_wire.http.asgi import Receive, Scope, Send
from par_wire.http.connection import ON_DISCONNECT
from par_wire.http.program import InternalPaths, calling_agent, for_program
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
from par_wire.rpc.forward import forward, passed_metadata
from par_wire.rpc.status import Call, open_channel
from par_wire.spec import GRPC_PORT_OFFSET, WorkerSpec
from par_worker._exports.loading import LoadError
from par_worker._program.exports import PathExport
from par_worker._program.health import Health
from par_worker._runtime.runtime import Runtime
from par_worker.context import current_context


class ProgramServer(grpc.GenericRpcHandler):
    """An ASGI app and a gRPC handler that pass everything on."""

    def __init__(self, spec: WorkerSpec, runtime: Runtime) -> None:
        assert spec.inner_port is not None
        self._manifest = manifest = runtime.manifest
        self._port = spec.inner_port
        self._start_timeout = spec.start_timeout
        # An entrypoint may serve one connection at a time, or end a reply only by closing it.
        self._upstream = Upstream(self._port, reuse=not manifest.main)
        self._own_lines = b"connection: close\r\n" if manifest.main else b""
        self._internal = InternalPaths(manifest)
        self.health = Health(manifest, self._upstream, spec)
        self.services = [export.service for export in manifest.exports if export.service]
        paths = [export for export in manifest.exports if export.kind == "http"]
        self.exports = {
            each.name: PathExport(each, self._upstream, self._own_lines) for each in paths
        }

    @cached_property
    def _channel(self) -> grpc.aio.Channel:
        return open_channel(f"127.0.0.1:{self._port + GRPC_PORT_OFFSET}")

    async def ready(self) -> None:
        """Wait until it serves HTTP and, if it declares services, gRPC."""
        began, patience = time.monotonic(), self._start_timeout
        if self.exports or self._manifest.health or not self.services:
            await self.health.wait_until_ready(patience)
        if not self.services:
            return
        try:
            async with asyncio.timeout(patience and began + patience - time.monotonic()):
                await self._channel.channel_ready()
        except TimeoutError:
            raise LoadError(
                "The program was not ready within --start-timeout. An export has `handler: grpc`, "
                "so it must serve gRPC at 127.0.0.1, on the port in $PAR_GRPC_PORT."
            ) from None

    def close(self) -> None:
        """Many servers don't exit while a connection is open."""
        self._upstream.close()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return
        path = scope["raw_path"].removeprefix(scope["root_path"].encode())
        self._internal.check(path)
        ctx, target = current_context(), request_target(path, scope)
        headers = for_program(end_to_end(scope["headers"]), ctx.caller.principal)
        headers += calling_agent(ctx.caller, ctx.depth)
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
            lines = header_lines(headers) + self._own_lines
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
