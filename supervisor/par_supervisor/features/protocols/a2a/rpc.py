"""A2A on the public gRPC port, where a request's `tenant` names the agent."""

from contextlib import ExitStack
from typing import Any

import grpc
from a2a.server.context import ServerCallContext
from a2a.server.request_handlers.grpc_handler import GrpcHandler, GrpcServerCallContextBuilder
from a2a.utils.errors import VersionNotSupportedError

from par_supervisor.api.dependencies import Services
from par_supervisor.bodies import LARGE
from par_supervisor.bodies.memory import BODY_MEMORY
from par_supervisor.bodies.offload import offload
from par_supervisor.features.protocols.a2a.context import REQUEST_KEY, A2ARequest
from par_supervisor.features.protocols.a2a.handler import RunsHandler
from par_supervisor.features.protocols.a2a.replies import serialized
from par_supervisor.features.protocols.a2a.requests import (
    METHODS,
    Received,
    lighten_protobuf,
    parse_protobuf,
)
from par_supervisor.features.runs.service import Runs
from par_supervisor.gateway.rpc import GrpcAuth
from par_wire.errors import AgentError, body_too_large
from par_wire.rpc.status import Call, abort, metadata_of


class _ContextBuilder(GrpcServerCallContextBuilder):
    def __init__(self, request: A2ARequest) -> None:
        self._request = request

    def build(self, context: Call) -> ServerCallContext:
        # The SDK checks the version only over HTTP. This service's name says 1, so none is needed.
        version = metadata_of(context).get("a2a-version") or "1.0"
        if version.strip().partition(".")[0] != "1":
            raise VersionNotSupportedError(
                f"A2A version {version[:20]!r} is not served over gRPC. Use a 1.0 client."
            )
        return ServerCallContext(state={REQUEST_KEY: self._request})


class A2AOverGrpc:
    def __init__(self, services: Services, runs: Runs) -> None:
        self._auth = GrpcAuth(services.access)
        self._handler = RunsHandler(runs, services.access.policy)
        self._max_body = services.settings.max_body

    async def serve(self, name: str, data: bytes, call: Call) -> None:
        if name not in METHODS:
            await call.abort(
                grpc.StatusCode.UNIMPLEMENTED, "A2A has no such method. Use a 1.0 client."
            )
        try:
            params, received = await self._parse(name, data, call)
            agent, principal = self._auth.enter(call, params.tenant)
            lease = BODY_MEMORY.lease(principal, agent.name)
            traceparent = metadata_of(call).get("traceparent")
            request = A2ARequest(
                agent, principal, traceparent, lease, over_grpc=True, received=received
            )
            method = getattr(GrpcHandler(self._handler, _ContextBuilder(request)), name)
            with self._auth.access.calling(agent.name, principal), ExitStack() as stack:
                stack.callback(request.drop_bodies)
                await lease.cover(len(data))
                if METHODS[name].server_streaming:
                    async for event in method(params, call):
                        await _write(call, event, request)
                else:
                    await _write(call, await method(params, call), request)
        except AgentError as error:
            await abort(call, error, self._auth.request_id(call))

    async def _parse(self, name: str, data: bytes, call: Call) -> tuple[Any, Received]:
        if len(data) > self._max_body:
            raise body_too_large(self._max_body)
        received: Received = {}
        if len(data) > LARGE:
            with BODY_MEMORY.lease(self._auth.principal(call)) as lease:
                await lease.cover(len(data))
                data, received = await offload(lighten_protobuf, data, name)
        params = parse_protobuf(data, name)
        if not params.tenant:
            raise AgentError("malformed", "Set `tenant` to the agent's name, as its card says.")
        return params, received


async def _write(call: Call, reply: Any, request: A2ARequest) -> None:
    data = await serialized(reply, request.stand_ins)
    async with request.lease.waiting_for_client():
        await call.write(data)
