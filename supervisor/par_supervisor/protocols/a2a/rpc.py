"""A2A on the public gRPC port, where a request's `tenant` names the agent."""

from typing import Any

import grpc
from a2a.server.context import ServerCallContext
from a2a.server.request_handlers.grpc_handler import GrpcHandler, GrpcServerCallContextBuilder
from a2a.types import a2a_pb2
from google.protobuf.message import DecodeError
from google.protobuf.message_factory import GetMessageClass

from par_supervisor.api.dependencies import Parts
from par_supervisor.gateway.rpc import Door
from par_supervisor.protocols.a2a.handler import RunsHandler
from par_supervisor.protocols.a2a.visits import VISIT, Visit
from par_supervisor.runs.service import Runs
from par_worker.errors import AgentError, body_too_large
from par_worker.rpc.wire import Call, abort, metadata_of

_METHODS = a2a_pb2.DESCRIPTOR.services_by_name["A2AService"].methods_by_name


class _ContextBuilder(GrpcServerCallContextBuilder):
    def __init__(self, visit: Visit) -> None:
        self._visit = visit

    def build(self, context: Call) -> ServerCallContext:
        return ServerCallContext(state={VISIT: self._visit})


class A2AOverGrpc:
    def __init__(self, parts: Parts, runs: Runs) -> None:
        self._door = Door(parts.access)
        self._handler = RunsHandler(runs, parts.access.policy)
        self._max_body = parts.settings.max_body

    async def serve(self, name: str, data: bytes, call: Call) -> None:
        if name not in _METHODS:
            await call.abort(
                grpc.StatusCode.UNIMPLEMENTED, "A2A has no such method. Use a 1.0 client."
            )
        try:
            request = self._parse(name, data)
            traceparent = metadata_of(call).get("traceparent")
            visit = Visit(*self._door.enter(call, request.tenant), traceparent)
            method = getattr(GrpcHandler(self._handler, _ContextBuilder(visit)), name)
            with self._door.access.calling(visit.agent.name, visit.principal):
                if _METHODS[name].server_streaming:
                    async for event in method(request, call):
                        await call.write(event.SerializeToString())
                else:
                    await call.write((await method(request, call)).SerializeToString())
        except AgentError as error:
            await abort(call, error, self._door.request_id(call))

    def _parse(self, name: str, data: bytes) -> Any:
        if len(data) > self._max_body:
            raise body_too_large(self._max_body)
        try:
            request: Any = GetMessageClass(_METHODS[name].input_type).FromString(data)
        except DecodeError as error:
            raise AgentError("malformed", f"{error}. Use the protos of A2A 1.0.") from None
        if not request.tenant:
            raise AgentError("malformed", "Set `tenant` to the agent's name, as its card says.")
        return request
