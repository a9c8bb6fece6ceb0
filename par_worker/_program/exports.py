"""An export with a `path`: the input is posted there, and the reply is the result or a stream."""

import contextlib
from collections.abc import AsyncGenerator, Iterator
from functools import partial
from typing import Any

from apkg_tools.manifest import Export
from par_wire.errors import AgentError, result_too_large, timed_out, worker_died
from par_wire.http.program import caller_lines, export_lines, export_target
from par_wire.http.upstream import Upstream
from par_wire.http.upstream_connection import Broken, NotSent, UpstreamConnection, UpstreamRequest
from par_worker._exports.served import Body, ServedExport
from par_worker._program.replies import JsonLines, as_json, stream_reader
from par_worker.context import Context


class PathExport(ServedExport):
    may_stream = True

    def __init__(self, declared: Export, upstream: Upstream) -> None:
        super().__init__(declared)
        self._upstream = upstream
        self._target = export_target(declared)
        self._schema = None
        if declared.input_schema:
            from par_worker._program.inputs import InputSchema

            self._schema = InputSchema(declared.input_schema)

    def describe(self) -> dict[str, Any]:
        return super().describe() | {"input_schema": self.declared.input_schema or {}}

    async def call(self, body: Body, ctx: Context) -> bytes:
        """The work has begun by the time a reply turns out to stream, so its items are a list."""
        return await self._guarded(partial(self._whole, body, ctx), ctx)

    async def stream(self, body: Body, ctx: Context) -> AsyncGenerator[bytes, None]:
        async with contextlib.aclosing(self._outputs(body, ctx)) as outputs:
            while (output := await self._guarded(partial(anext, outputs, None), ctx)) is not None:
                yield output

    async def _whole(self, body: Body, ctx: Context) -> bytes:
        async with contextlib.aclosing(self._outputs(body, ctx)) as outputs:
            if result := await anext(outputs):
                return result
            items = bytearray()
            async for item in outputs:
                items += b"," + item
                if len(items) > ctx.runtime.limits.body:
                    raise result_too_large(ctx.runtime.limits.body)
            return b"[%s]" % items[1:]

    async def _outputs(self, body: Body, ctx: Context) -> AsyncGenerator[bytes, None]:
        """The result; or b"" and then each item, as `ServedExport.stream` has it."""
        with _failures(ctx):
            reply = await self._send((body.encode() if isinstance(body, str) else body), ctx)
            try:
                limit = ctx.runtime.limits.body
                if reply.status >= 300:
                    raise AgentError.from_json(await reply.read_all(limit), reply.status)
                if (reader := stream_reader(dict(reply.headers).get(b"content-type", b""))) is None:
                    yield as_json(await reply.read_all(limit))
                    return
                yield b""
                async for item in _items(reply, reader, limit):
                    yield item
            finally:
                reply.release()

    async def _send(self, body: bytes, ctx: Context) -> UpstreamConnection:
        body = body or b"{}"
        if self._schema is not None:
            self._schema.check(body)
        reply = await self._request(b"POST", body, ctx)
        if reply.status == 405 and body.strip() == b"{}":  # The path may take only GET.
            reply.release()
            return await self._request(b"GET", b"", ctx)
        return reply

    async def _request(self, method: bytes, body: bytes, ctx: Context) -> UpstreamConnection:
        lines = export_lines(ctx.request_id, ctx.traceparent) + caller_lines(ctx.caller, ctx.depth)
        head = b"%s %s HTTP/1.1\r\n%scontent-length: %d\r\n\r\n"
        request = UpstreamRequest(head % (method, self._target, lines, len(body)) + body)
        return await self._upstream.send(request, ctx.runtime.manifest.timeout + 1)


async def _items(
    reply: UpstreamConnection, reader: JsonLines, limit: int
) -> AsyncGenerator[bytes, None]:
    ended = False
    while not ended:
        items = reader.feed(await reply.read())
        if ended := reply.complete:
            items += reader.finish()
        for item in items:
            yield item
        if reader.error is not None:
            raise reader.error
        if reader.pending > limit:
            raise OverflowError


@contextlib.contextmanager
def _failures(ctx: Context) -> Iterator[None]:
    try:
        yield
    except (NotSent, Broken):
        raise worker_died(ctx.agent.name) from None
    except TimeoutError:
        raise timed_out(ctx.runtime.manifest.timeout) from None
    except OverflowError:
        raise result_too_large(ctx.runtime.limits.body) from None
