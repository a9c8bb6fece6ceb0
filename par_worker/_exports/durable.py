"""Makes another agent's call to a durable export a run. The supervisor does so for clients."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any

from par_wire.errors import AgentError, streaming_export
from par_wire.messages import LARGEST_VALUE, RunCall, RunFollow
from par_worker._exports.served import Body, ServedExport
from par_worker.context import Context


class DurableExport(ServedExport):
    def __init__(self, inner: ServedExport) -> None:
        super().__init__(inner.declared)
        self.streaming = inner.streaming
        self._inner = inner

    def describe(self) -> dict[str, Any]:
        return self._inner.describe()

    async def call(self, body: Body, ctx: Context) -> bytes:
        if ctx.run is not None:
            return await self._inner.call(body, ctx)
        if self.streaming:
            raise streaming_export(self.declared.name)
        return [output async for output in self._as_run(body, ctx)][-1]

    def stream(self, body: Body, ctx: Context) -> AsyncGenerator[bytes, None]:
        return self._as_run(body, ctx) if ctx.run is None else self._inner.stream(body, ctx)

    async def _as_run(self, body: Body, ctx: Context) -> AsyncGenerator[bytes, None]:
        async with aclosing(self._follow(await self._start(body, ctx), ctx)) as items:
            if self.streaming:
                yield b""
            async for item in items:
                yield item.encode()

    async def _start(self, body: Body, ctx: Context) -> str:
        input = (body.encode() if isinstance(body, str) else body) or b"{}"
        if len(input) > LARGEST_VALUE:
            message = f"An agent can send a durable export {LARGEST_VALUE:,} bytes. Send less."
            raise AgentError("too_large", message, 413)
        origin = ctx.caller.agent, ctx.caller.principal, ctx.depth, ctx.traceparent
        request = RunCall(self.declared.name, input, *origin, ctx.idempotency_key)
        return await ctx.runtime.ask_supervisor(request, len(input))

    async def _follow(self, run: str, ctx: Context) -> AsyncGenerator[str, None]:
        after, output = 0, None
        while output is None:
            items, after, output = await ctx.runtime.ask_supervisor(RunFollow(run, after))
            for item in items:
                yield item
        if not self.streaming:
            yield output
