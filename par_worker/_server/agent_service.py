"""The gRPC service `par.v1.Agent`, through which other agents call this one's exports."""

from contextlib import aclosing
from typing import Any

from par_wire.errors import AgentError
from par_wire.protos import agent_pb2, agent_pb2_grpc
from par_wire.rpc.services import description, response
from par_wire.rpc.status import Call, abort
from par_wire.rpc.streams import StreamWriter
from par_worker._exports.agent import Agent
from par_worker._runtime.tracing import ServedCall
from par_worker._server.admission import Admission


class AgentService(agent_pb2_grpc.AgentServicer):
    def __init__(self, agent: Agent, admission: Admission) -> None:
        self._agent = agent
        self._admission = admission

    async def Invoke(self, request: agent_pb2.InvokeRequest, call: Call) -> Any:
        ctx = await self._admission.grpc_context(call)
        try:
            export = self._agent.export(request.export, ctx.caller)
            with ServedCall(ctx, request.export), self._admission.admit(ctx):
                return response(await export.call(request.input_json, ctx))
        except AgentError as error:
            await abort(call, error, ctx.request_id)

    async def Stream(self, request: agent_pb2.InvokeRequest, call: Call) -> None:  # type: ignore[override]
        ctx = await self._admission.grpc_context(call)
        try:
            export = self._agent.export(request.export, ctx.caller)
            with ServedCall(ctx, request.export), self._admission.admit(ctx) as admitted:
                stream = StreamWriter(call)
                async with aclosing(export.stream(request.input_json, ctx)) as items:
                    async for item in items:
                        if item:
                            await stream.write(response(item))
                        else:
                            admitted.streaming = True
        except AgentError as error:
            await abort(call, error, ctx.request_id)

    async def Describe(self, request: agent_pb2.DescribeRequest, call: Call) -> Any:
        await self._admission.grpc_context(call)
        about = self._agent.manifest
        return description(about.name, about.version, about.description, self._agent.describe())
