"""Plugs A2A and MCP into the supervisor. Each SDK is imported by the first request to need it."""

import asyncio
import pkgutil
import threading
from functools import partial
from typing import Any

import grpc
from starlette.types import Receive, Scope, Send

from par_supervisor.api.host import Host
from par_supervisor.features.runs.service import Runs
from par_supervisor.gateway.rpc import A2A_SERVICE
from par_wire.rpc.status import Call

# Two threads that import the same packages can see each other's half-made modules.
_IMPORTING = threading.Lock()


def attach(host: Host, runs: Runs) -> None:
    a2a = _LazyApp("a2a.http:A2AOverHttp", host.services, runs)
    mcp = _LazyApp("mcp.server:McpOverHttp", host.services)
    for path in (b"/.well-known/agent-card.json", b"/a2a", b"/a2a/"):
        host.gateway.agent_routes[path] = a2a
    host.gateway.agent_routes[b"/mcp"] = mcp
    host.api.router.add_route("/mcp", mcp, include_in_schema=False)  # type: ignore[arg-type]
    host.rpc.add_generic_rpc_handlers([_LazyService("a2a.rpc:A2AOverGrpc", host.services, runs)])


class _Lazy:
    """An instance of a class in this package. It is made once, in a thread, so that calls go on."""

    def __init__(self, class_path: str, *arguments: object) -> None:
        self._class_path = f"{__package__}.{class_path}"
        self._arguments = arguments
        self._made: asyncio.Future[Any] | None = None

    async def get(self) -> Any:
        if self._made is None:
            self._made = asyncio.get_running_loop().run_in_executor(None, self._make)
        try:
            return await asyncio.shield(self._made)
        except Exception:
            self._made = None  # The cause, such as a lack of descriptors, may pass.
            raise

    def _make(self) -> Any:
        with _IMPORTING:
            return pkgutil.resolve_name(self._class_path)(*self._arguments)


class _LazyApp(_Lazy):
    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await (await self.get())(scope, receive, send)


class _LazyService(_Lazy, grpc.GenericRpcHandler):
    def service(self, handler_call_details: grpc.HandlerCallDetails) -> Any:
        service, _, method = handler_call_details.method[1:].partition("/")
        if service != A2A_SERVICE:
            return None
        # On the wire, a unary reply is a stream of one.
        return grpc.unary_stream_rpc_method_handler(partial(self._serve, method))

    async def _serve(self, method: str, request: bytes, call: Call) -> None:
        await (await self.get()).serve(method, request, call)
