"""An export with a `path`: the input is posted there, and the reply is the result or a stream."""

import contextlib
from collections.abc import AsyncGenerator, Iterator
from functools import partial
from typing import Any

from apkg_tools.manifest import Export
from par_wire.errors import AgentError, result_too_large, timed_out, worker_died
from par_wire.http.asgi import Receive
from par_wire.http.program import calling_agent, export_lines, export_target, post_input
from par_wire.http.relay import header_lines
from par_wire.http.upstream import Upstream
from par_wire.http.upstream_connection import Broken, NotSent, UpstreamConnection
from par_worker._exports.served import Body, ServedExport
from par_worker._program.replies import JsonLines, as_json, stream_reader
from par_worker.context import Context

# As `ServedExport.stream` yields them: the result; or b"" and then each item.
Outputs = AsyncGenerator[bytes, None]


class HandedReply:
    """The program's reply to a call that the supervisor made, arriving as a request's body."""

    def __init__(self, header: bytes, receive: Receive) -> None:
        status, _, content_type = header.partition(b" ")
        self.status = int(status) if status.isdigit() else 502
        self.headers = [(b"content-type", content_type)]
        self.complete = False
        self._receive = receive

    async def read(self) -> bytes:
        message = await self._receive()
        if message["type"] != "http.request":
            raise Broken
        self.complete = not message["more_body"]
        return bytes(message["body"])


Reply = UpstreamConnection | HandedReply


class PathExport(ServedExport):
    may_stream = True

    def __init__(self, declared: Export, upstream: Upstream, lines: bytes) -> None:
        """`lines` are header lines for every request."""
        super().__init__(declared)
        self._upstream = upstream
        self._lines = lines
        self._target = export_target(declared)
        self._schema = None
        if declared.input_schema:
            from par_worker._program.inputs import InputSchema

            self._schema = InputSchema(declared.input_schema)

    def describe(self) -> dict[str, Any]:
        return super().describe() | {"input_schema": self.declared.input_schema or {}}

    async def call(self, body: Body, ctx: Context) -> bytes:
        """The work has begun by the time a reply turns out to stream, so its items are a list."""
        return await self._guarded(partial(_whole, self._exchange(body, ctx), ctx), ctx)

    def stream(self, body: Body, ctx: Context) -> Outputs:
        return self._each_guarded(self._exchange(body, ctx), ctx)

    def translate(self, reply: HandedReply, ctx: Context) -> Outputs:
        return self._each_guarded(_outputs_of(reply, ctx), ctx)

    async def _each_guarded(self, outputs: Outputs, ctx: Context) -> Outputs:
        async with contextlib.aclosing(outputs):
            while (output := await self._guarded(partial(anext, outputs, None), ctx)) is not None:
                yield output

    async def _exchange(self, body: Body, ctx: Context) -> Outputs:
        data = body.encode() if isinstance(body, str) else body
        if self._schema is not None:
            self._schema.check(data or b"{}")
        lines = export_lines(ctx.request_id, ctx.traceparent, ctx.caller.principal)
        lines += header_lines(calling_agent(ctx.caller, ctx.depth)) + self._lines
        with _failures(ctx):
            silence = ctx.runtime.manifest.timeout + 1  # The call's own limit comes first.
            reply = await post_input(self._upstream, self._target, lines, data, silence)
        try:
            async with contextlib.aclosing(_outputs_of(reply, ctx)) as outputs:
                async for output in outputs:
                    yield output
        finally:
            reply.release()


async def _outputs_of(reply: Reply, ctx: Context) -> Outputs:
    limit = ctx.runtime.limits.body
    content_type = dict(reply.headers).get(b"content-type", b"")
    # The callers of an entrypoint expect one result, whatever its type.
    reader = None if ctx.runtime.manifest.main else stream_reader(content_type)
    with _failures(ctx):
        if reply.status >= 300:
            raise AgentError.from_json(await _body(reply, limit), reply.status)
        if reader is None:
            yield as_json(await _body(reply, limit))
            return
        yield b""
        ended = False
        while not ended:
            items = reader.feed(await reply.read())
            if ended := reply.complete:
                items += reader.finish()
            for item in items:
                yield item
            _check(reader, limit)


def _check(reader: JsonLines, limit: int) -> None:
    if reader.error is not None:
        raise reader.error
    if reader.pending > limit:
        raise result_too_large(limit)


async def _body(reply: Reply, limit: int) -> bytes:
    body = bytearray(await reply.read())
    while len(body) <= limit and not reply.complete:
        body += await reply.read()
    if len(body) > limit:
        raise result_too_large(limit)
    return bytes(body)


async def _whole(outputs: Outputs, ctx: Context) -> bytes:
    async with contextlib.aclosing(outputs):
        if result := await anext(outputs):
            return result
        items = bytearray()
        async for item in outputs:
            items += b"," + item
            if len(items) > ctx.runtime.limits.body:
                raise result_too_large(ctx.runtime.limits.body)
        return b"[%s]" % items[1:]


@contextlib.contextmanager
def _failures(ctx: Context) -> Iterator[None]:
    try:
        yield
    except (NotSent, Broken):
        raise worker_died(ctx.agent.name) from None
    except TimeoutError:
        raise timed_out(ctx.runtime.manifest.timeout) from None
