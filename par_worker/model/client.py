"""The object behind `ctx.model`."""

import asyncio
import json
import os
from collections.abc import AsyncGenerator, Mapping, Sequence
from contextlib import aclosing
from typing import TYPE_CHECKING, Any

from par_wire.models.endpoints import GATEWAY_VARIABLE, Endpoint, is_configured, read_settings
from par_wire.models.failover import Failover
from par_wire.models.failures import Failure
from par_worker.model.connection import Connection
from par_worker.model.draft import Draft
from par_worker.model.meter import Meter
from par_worker.model.standalone import only_key
from par_worker.model.stored import as_step
from par_worker.model.types import Chunk, Message, Reply, Request, Usage

if TYPE_CHECKING:
    from par_worker import Context

# Calls share connections. The key has the runtime and loop, as tests run several in one process.
_connections: dict[tuple[int, asyncio.AbstractEventLoop, Endpoint], Connection] = {}


class Model:
    """The configured model, as one call or run sees it."""

    def __init__(self, ctx: "Context") -> None:
        self._ctx = ctx
        self._meter = Meter(ctx)

    @property
    def configured(self) -> bool:
        return is_configured(os.environ)

    @property
    def name(self) -> str:
        """The first endpoint's model, or "" if none is configured."""
        return os.environ.get("MODEL_NAME", "").partition(",")[0].strip()

    @property
    def key(self) -> str:
        """An API key for an SDK. What is spent with it counts toward this call or run."""
        if GATEWAY_VARIABLE in os.environ:
            return self._meter.origin.key(json.loads(os.environ[GATEWAY_VARIABLE])["key"])
        return only_key(os.environ)

    @property
    def usage(self) -> Usage:
        """What this call or run has spent so far, failed attempts included."""
        return self._meter.usage

    async def complete(
        self,
        messages: Sequence[Message],
        *,
        tools: Sequence[Mapping[str, Any]] | None = None,
        schema: Mapping[str, Any] | None = None,
        temperature: float | None = None,
        max_tokens: int | None = None,
        stop: Sequence[str] | None = None,
        reasoning_effort: str | None = None,
        extra_body: Mapping[str, Any] | None = None,
    ) -> Reply:
        request = Request(
            messages, tools, schema, temperature, max_tokens, stop, reasoning_effort, extra_body
        )
        (reply,) = [chunk.reply async for chunk in self._chunks(request) if chunk.reply]
        return reply

    async def stream(
        self,
        messages: Sequence[Message],
        *,
        tools: Sequence[Mapping[str, Any]] | None = None,
        schema: Mapping[str, Any] | None = None,
        temperature: float | None = None,
        max_tokens: int | None = None,
        stop: Sequence[str] | None = None,
        reasoning_effort: str | None = None,
        extra_body: Mapping[str, Any] | None = None,
    ) -> AsyncGenerator[Chunk, None]:
        """Yields the text as it comes, then one chunk that carries the whole reply."""
        request = Request(
            messages,
            tools,
            schema,
            temperature,
            max_tokens,
            stop,
            reasoning_effort,
            extra_body,
            stream=True,
        )
        async with aclosing(self._chunks(request)) as chunks:
            async for chunk in chunks:
                yield chunk

    def _chunks(self, request: Request) -> AsyncGenerator[Chunk, None]:
        steps = self._ctx.steps
        return as_step(steps, request, self._send) if steps else self._send(request)

    async def _send(self, request: Request) -> AsyncGenerator[Chunk, None]:
        settings = read_settings(os.environ)
        failover = Failover([self._connect(e) for e in settings.endpoints], settings.retries)
        while True:
            connection = await failover.next_connection(self._ctx.remaining)
            text_went_out = False
            chunks = self._attempt(connection, request, settings.timeout)
            try:
                async with aclosing(chunks):
                    async for chunk in chunks:
                        text_went_out = True
                        yield chunk
                return
            except Failure as failure:
                failover.record(failure)
                if text_went_out:  # a second try would repeat it
                    raise failover.error() from None

    async def _attempt(
        self, connection: Connection, request: Request, timeout: float
    ) -> AsyncGenerator[Chunk, None]:
        await connection.open()
        draft = Draft()
        async with (
            self._meter.attempt(request, connection.endpoint, draft) as request,
            aclosing(connection.exchange(request, draft, timeout)) as pieces,
        ):
            async for text in pieces:
                yield Chunk(text)
        yield Chunk(reply=draft.finish(request, connection.endpoint))

    def _connect(self, endpoint: Endpoint) -> Connection:
        key = (id(self._ctx.runtime), asyncio.get_running_loop(), endpoint)
        if key not in _connections:
            _connections[key] = Connection(endpoint, self._ctx.runtime.sdks)
            self._ctx.runtime.on_shutdown(lambda: _connections.pop(key).close())
        return _connections[key]
