"""Plugs in A2A, MCP and OpenAI's API. Each SDK is imported by the first request to need it."""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import grpc
from starlette.types import ASGIApp, Receive, Scope, Send

from par_supervisor.api.host import Host
from par_supervisor.features.protocols.callees import describe_callees
from par_supervisor.features.protocols.openai.app import OpenAiApi
from par_supervisor.features.protocols.openai.chat_export import warn_of_chat_export
from par_supervisor.features.runs.service import Runs
from par_supervisor.gateway.rpc import A2A_SERVICE
from par_wire.messages import DescribeCallees
from par_wire.rpc.status import Call

if TYPE_CHECKING:
    from par_supervisor.features.protocols.a2a.rpc import A2AOverGrpc

T = TypeVar("T")
# Two threads that import the same packages can see each other's half-made modules.
_IMPORTING = threading.Lock()


def attach(host: Host, runs: Runs) -> None:
    a2a, mcp = _LazyApp(partial(_a2a_over_http, host, runs)), _LazyApp(partial(_mcp, host))
    for path in (b"/.well-known/agent-card.json", b"/a2a", b"/a2a/"):
        host.gateway.agent_routes[path] = a2a
    host.services.fleet.answer(DescribeCallees, partial(describe_callees, host.services))
    host.gateway.agent_routes[b"/mcp"] = mcp
    host.api.router.add_route("/mcp", mcp, include_in_schema=False)  # type: ignore[arg-type]
    host.gateway.mounted[b"/openai/"] = OpenAiApi(host.services, runs)
    host.services.status.contributors.append(warn_of_chat_export)
    host.rpc.add_generic_rpc_handlers([_LazyService(partial(_a2a_over_grpc, host, runs))])


class _Lazy(Generic[T]):
    """Made once, in a thread, so that other calls go on meanwhile."""

    def __init__(self, make: Callable[[], T]) -> None:
        self._make = make
        self._made: asyncio.Future[T] | None = None

    async def get(self) -> T:
        if self._made is None:
            self._made = asyncio.get_running_loop().run_in_executor(None, self._make_in_turn)
        try:
            return await asyncio.shield(self._made)
        except Exception:
            self._made = None  # The cause, such as a lack of descriptors, may pass.
            raise

    def _make_in_turn(self) -> T:
        with _IMPORTING:
            return self._make()


class _LazyApp(_Lazy[ASGIApp]):
    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await (await self.get())(scope, receive, send)


class _LazyService(_Lazy["A2AOverGrpc"], grpc.GenericRpcHandler):
    def service(self, handler_call_details: grpc.HandlerCallDetails) -> Any:
        service, _, method = handler_call_details.method[1:].partition("/")
        if service != A2A_SERVICE:
            return None
        # On the wire, a unary reply is a stream of one.
        return grpc.unary_stream_rpc_method_handler(partial(self._serve, method))

    async def _serve(self, method: str, request: bytes, call: Call) -> None:
        await (await self.get()).serve(method, request, call)


def _a2a_over_http(host: Host, runs: Runs) -> ASGIApp:
    from par_supervisor.features.protocols.a2a.http import A2AOverHttp

    return A2AOverHttp(host.services, runs)


def _a2a_over_grpc(host: Host, runs: Runs) -> A2AOverGrpc:
    from par_supervisor.features.protocols.a2a.rpc import A2AOverGrpc

    return A2AOverGrpc(host.services, runs)


def _mcp(host: Host) -> ASGIApp:
    from par_supervisor.features.protocols.mcp.server import McpOverHttp

    return McpOverHttp(host.services)
