"""Makes a direct call to a durable export a run, unless the supervisor has, as for a client."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any

from par_wire.errors import AgentError, streaming_export
from par_wire.messages import LARGEST_VALUE, RunCall, RunFollow
from par_worker._exports.local_run import LocalRun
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
        input = (body.encode() if isinstance(body, str) else body) or b"{}"
        if ctx.runtime.link is None:
            items = self._in_memory(input, ctx)
        else:
            items = self._follow(await self._start(input, ctx), ctx)
        async with aclosing(items):
            if self.streaming:
                yield b""
            async for item in items:
                yield item

    async def _in_memory(self, input: bytes, ctx: Context) -> AsyncGenerator[bytes, None]:
        await (run := LocalRun(self._inner, input, ctx)).proceed()
        for item in run.items:
            yield item
        if run.output is None:
            message = (
                f"{self.declared.name} has to wait, which needs a supervisor. Deploy it to "
                "`par-supervisor serve`, or in a test use TestAgent's `start`."
            )
            raise run.error or AgentError("no_supervisor", message, 503)
        if not self.streaming:
            yield run.output

    async def _start(self, input: bytes, ctx: Context) -> str:
        if len(input) > LARGEST_VALUE:
            message = f"An agent can send a durable export {LARGEST_VALUE:,} bytes. Send less."
            raise AgentError("too_large", message, 413)
        origin = ctx.caller.agent, ctx.caller.principal, ctx.depth, ctx.traceparent
        request = RunCall(self.declared.name, input, *origin, ctx.idempotency_key, ctx.request_id)
        return await ctx.runtime.ask_supervisor(request, len(input))

    async def _follow(self, run: str, ctx: Context) -> AsyncGenerator[bytes, None]:
        after, output = 0, None
        while output is None:
            items, after, output = await ctx.runtime.ask_supervisor(RunFollow(run, after))
            for item in items:
                yield item.encode()
        if not self.streaming:
            yield output.encode()
