"""Gives an agent's own gRPC services the same access checks, limits and errors as its exports."""

import asyncio
import inspect
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial
from typing import Any

import grpc

from par_wire.errors import AgentError, CallError
from par_wire.rpc.status import AGENT_SERVICE, Call, abort
from par_wire.rpc.streams import StreamWriter
from par_worker._exports.served import through_threads
from par_worker._runtime.blocking import Blocking
from par_worker._server.admission import Admission
from par_worker.context import CURRENT, Context

_KINDS = ("unary_unary", "unary_stream", "stream_unary", "stream_stream")
# Health and reflection are open, and the Agent service checks for itself.
_UNGUARDED = (f"/{AGENT_SERVICE}/", "/grpc.health.", "/grpc.reflection.")
_END = object()


class AdmissionInterceptor(grpc.aio.ServerInterceptor):
    def __init__(self, admission: Admission) -> None:
        self._admission = admission

    async def intercept_service(
        self, continuation: Callable[[Any], Awaitable[Any]], handler_call_details: Any
    ) -> Any:
        handler = await continuation(handler_call_details)
        if handler is None or handler_call_details.method.startswith(_UNGUARDED):
            return handler
        kind = next(kind for kind in _KINDS if getattr(handler, kind))

        async def guarded(request: Any, call: Call) -> Any:
            return await self._serve(getattr(handler, kind), kind, request, call)

        make = getattr(grpc, f"{kind}_rpc_method_handler")
        return make(guarded, handler.request_deserializer, handler.response_serializer)

    async def _serve(self, method: Any, kind: str, request: Any, call: Call) -> Any:
        ctx = await self._admission.grpc_context(call)
        CURRENT.set(ctx)
        try:
            with self._admission.admit(ctx) as admitted:
                admitted.streaming = "stream" in kind
                try:
                    result = await _run(method, kind, request, call, ctx)
                except asyncio.CancelledError:
                    ctx.cancel()
                    raise
                admitted.raise_if_interrupted()  # The method may have caught the cancellation.
                return result
        except (AgentError, CallError) as error:
            failure = error.uncaught() if isinstance(error, CallError) else error
            await abort(call, ctx.runtime.redactor.error(failure), ctx.request_id)
        except Exception as error:
            # gRPC sends an exception's text to the caller, so secrets in it must be masked.
            if (masked := ctx.runtime.redactor.text(str(error))) == str(error):
                raise
            raise RuntimeError(f"{type(error).__name__}: {masked}") from error


async def _run(method: Any, kind: str, request: Any, call: Call, ctx: Context) -> Any:
    if inspect.iscoroutinefunction(method):
        return await method(request, call)
    responses: AsyncIterator[Any]
    if inspect.isasyncgenfunction(method):
        responses = method(request, call)
    else:
        if kind.startswith("stream"):
            requests = aiter(request)
            request = iter(lambda: ctx.sync.wait(anext(requests, _END)), _END)
        result = await ctx.runtime.in_thread(partial(method, request, _SyncCall(call, ctx)))
        if kind.endswith("unary"):
            return result
        responses = through_threads(iter(result), ctx)
    stream = StreamWriter(call)
    async for response in responses:
        await stream.write(response)
    return None


class _SyncCall(Blocking):
    """The servicer context as a sync method expects it: `abort` raises, without an await."""

    def __init__(self, call: Call, ctx: Context) -> None:
        super().__init__(call, ctx.runtime.loop)
        self._ctx = ctx

    def is_active(self) -> bool:
        return not self._ctx.cancelled
