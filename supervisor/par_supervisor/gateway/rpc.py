"""The public gRPC port: `par.v1.Agent`, and agents' own services by the metadata `par-agent`."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial
from importlib import import_module
from typing import Any
from urllib.parse import unquote

import grpc
from grpc_health.v1 import health_pb2

from par_supervisor.agents.agent import ManagedAgent
from par_supervisor.auth.access import Access
from par_supervisor.bodies.memory import BODY_MEMORY
from par_supervisor.core.errors import CannotServe
from par_supervisor.core.settings import Settings, authority
from par_supervisor.gateway.calls import ExportCall, OnItem, call_export
from par_supervisor.gateway.observed import OWN_ROUTE, ObservedCall
from par_supervisor.workers.worker import Worker
from par_wire.errors import AgentError, body_too_large
from par_wire.headers import REQUEST_ID, TICKET, TRACE
from par_wire.http.messages import RequestIds
from par_wire.huge_pages import make_room
from par_wire.protos import agent_pb2, agent_pb2_grpc
from par_wire.rpc.forward import forward, passed_metadata
from par_wire.rpc.services import add_standard_services, description, response
from par_wire.rpc.status import AGENT_SERVICE, Call, abort, metadata_of, server_options
from par_wire.rpc.streams import StreamWriter
from par_wire.tickets import ANONYMOUS

A2A_SERVICE = "lf.a2a.v1.A2AService"
_ROUTING_KEY = "par-agent"
_SERVING = health_pb2.HealthCheckResponse(status="SERVING").SerializeToString()


class GrpcAuth:
    """Who calls over gRPC, and whether they may."""

    def __init__(self, access: Access) -> None:
        self.access = access
        self._ids = RequestIds()

    def request_id(self, call: Call) -> str:
        return self._ids.choose(metadata_of(call).get(REQUEST_ID))

    def principal(self, call: Call) -> str:
        authorization = metadata_of(call).get("authorization")
        return self.access.identify(authorization.encode() if authorization else None)

    def enter(self, call: Call, name: str) -> tuple[ManagedAgent, str]:
        """The agent, and the caller's principal. The call counts toward the caller's rate."""
        principal = self.principal(call)
        name = name or metadata_of(call).get(_ROUTING_KEY, "")
        agent = self.access.agent_for(name, principal)
        if principal == ANONYMOUS:
            self.access.rates.charge_address(partial(_sender, call))
        else:
            self.access.rates.charge_token(principal)
        return agent, principal

    def is_par_token(self, key: str, value: Any) -> bool:
        return key == "authorization" and self.access.identify(value.encode()) != ANONYMOUS


class _PublicAgentService(agent_pb2_grpc.AgentServicer):
    def __init__(self, auth: GrpcAuth, max_body: int) -> None:
        self._auth = auth
        self._max_body = max_body

    async def Invoke(self, request: agent_pb2.InvokeRequest, call: Call) -> Any:
        return response(await self._call(request, call, None) or b"")

    async def Stream(self, request: agent_pb2.InvokeRequest, call: Call) -> None:  # type: ignore[override]
        stream = StreamWriter(call)

        async def write(item: bytes) -> None:
            await stream.write(response(item))

        if (output := await self._call(request, call, write)) is not None:
            await write(output)

    async def Describe(self, request: agent_pb2.DescribeRequest, call: Call) -> Any:
        try:
            agent, _ = self._auth.enter(call, request.agent)
        except AgentError as error:
            await abort(call, error, self._auth.request_id(call))
        about = agent.revision.manifest
        return description(about.name, about.version, about.description, agent.catalogue.public)

    async def _call(
        self, request: agent_pb2.InvokeRequest, call: Call, on_item: OnItem | None
    ) -> bytes | None:
        request_id = self._auth.request_id(call)
        try:
            agent, principal = self._auth.enter(call, request.agent)
            export = agent.catalogue.public_export(request.export).name
            if len(body := _input_of(request)) > self._max_body:
                raise body_too_large(self._max_body)
            timeout, parent = call.time_remaining(), _traceparent(agent, call)
            with BODY_MEMORY.lease(principal, agent.name) as lease:
                await lease.cover(len(body))
                onward = ExportCall(
                    agent, export, body, principal, request_id, lease, timeout, "grpc", parent
                )
                return await call_export(self._auth.access, onward, on_item)
        except AgentError as error:
            await abort(call, error, request_id)


class _OwnServices(grpc.aio.ServerInterceptor):
    """With `par-agent`, every other method goes to that agent, reflection and health included."""

    def __init__(self, auth: GrpcAuth) -> None:
        self._auth = auth

    async def intercept_service(
        self, continuation: Callable[[Any], Awaitable[Any]], handler_call_details: Any
    ) -> Any:
        method = handler_call_details.method
        routed = any(key == _ROUTING_KEY for key, _ in handler_call_details.invocation_metadata)
        if routed and not method.startswith(f"/{AGENT_SERVICE}/"):
            return grpc.stream_stream_rpc_method_handler(partial(self._forward, method))
        if method.startswith("/grpc.reflection."):  # It describes only what has been imported.
            await asyncio.to_thread(import_module, "a2a.types")
        return await continuation(handler_call_details)

    async def _forward(self, method: str, requests: AsyncIterator[bytes], call: Call) -> None:
        request_id = self._auth.request_id(call)

        async def use(worker: Worker) -> None:
            ours = [(TICKET, agent.tickets.for_client(principal)), (REQUEST_ID, request_id)]
            await forward(worker.client.channel, method, requests, call, [*theirs, *ours])

        try:
            agent, principal = self._auth.enter(call, "")
            theirs = [
                (key, value)
                for key, value in passed_metadata(call)
                if key != REQUEST_ID and not self._auth.is_par_token(key, value)
            ]
            if method.startswith("/grpc.health."):
                with self._auth.access.calling(agent.name, principal):
                    await _check_health(agent, method, use, call)
                return
            slot = agent.catalogue.slot_for_fields(dict(theirs))
            parent = _traceparent(agent, call)
            seen = ObservedCall(agent, OWN_ROUTE, "grpc", request_id, parent, principal)
            with seen, self._auth.access.calling(agent.name, principal):
                if seen.trace:
                    theirs.append((TRACE, seen.trace))
                await agent.router.call(slot, use, seen)
                seen.note_grpc_code(call.code())
        except AgentError as error:
            await abort(call, error, request_id)


def _input_of(request: agent_pb2.InvokeRequest) -> bytes:
    text = request.input_json
    make_room(len(text))
    return text.encode()


async def _check_health(
    agent: ManagedAgent, method: str, use: Callable[[Worker], Awaitable[None]], call: Call
) -> None:
    if method.endswith("/Watch") and (worker := agent.router.pick(None)):
        await use(worker)  # It never ends, so a worker that retires can't wait for it.
    elif not await agent.check_health(use):
        await call.write(_SERVING)


def _sender(call: Call) -> tuple[str, str]:
    """gRPC names a peer like `ipv4:127.0.0.1:5000`."""
    peer = unquote(call.peer().partition(":")[2])
    return peer, metadata_of(call).get("x-forwarded-for", "")


def _traceparent(agent: ManagedAgent, call: Call) -> str | None:
    return metadata_of(call).get("traceparent") if agent.shared.tracer else None


async def public_grpc_server(
    settings: Settings, access: Access, first: grpc.aio.ServerInterceptor, options: dict[str, int]
) -> grpc.aio.Server:
    """Neither bound nor started. `first` sees each call before anything else does."""
    auth = GrpcAuth(access)
    server = grpc.aio.server(
        options=list((dict(server_options(settings.max_body)) | options).items()),
        interceptors=[first, _OwnServices(auth)],
    )
    agent_pb2_grpc.add_AgentServicer_to_server(_PublicAgentService(auth, settings.max_body), server)
    await add_standard_services(server, [AGENT_SERVICE, A2A_SERVICE])
    return server


def bind_grpc(server: grpc.aio.Server, settings: Settings) -> None:
    address = authority(settings.host, settings.public_grpc_port)
    try:
        if settings.tls_cert and settings.tls_key:
            pair = (settings.tls_key.read_bytes(), settings.tls_cert.read_bytes())
            server.add_secure_port(address, grpc.ssl_server_credentials([pair]))
        else:
            server.add_insecure_port(address)
    except RuntimeError:
        raise CannotServe(f"Can't listen on {address}. Choose another with --grpc-port.") from None
