"""One hop of a call between agents: `par.v1.Agent`, taken in and passed on as bytes."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

import grpc
from google.protobuf.message import DecodeError

from par_wire.errors import AgentError
from par_wire.headers import TICKET
from par_wire.http.upstream_connection import Broken
from par_wire.protos.agent_pb2 import InvokeRequest
from par_wire.rpc.status import (
    AGENT_SERVICE,
    Call,
    abort,
    ensure_connected,
    error_from,
    metadata_of,
    server_options,
)
from par_wire.rpc.streams import StreamWriter

# A node that vanishes closes no connection, so only a ping ends the calls that were on it.
PING_MS = 10_000


class Hop:
    def __init__(self, method: str, message: bytes, call: Call) -> None:
        try:
            self.request = InvokeRequest.FromString(message)
        except DecodeError:
            problem = "The message is not an InvokeRequest. Call other agents with ctx.call."
            raise AgentError("malformed", problem) from None
        self._metadata = metadata_of(call)
        self.ticket = str(self._metadata.get(TICKET, ""))
        self._method = method
        self._message = message
        self._call = call
        self._stream = StreamWriter(call)

    async def pass_on(self, channel: grpc.aio.Channel, ticket: str) -> None:
        """Relay the call. Raises NotSent if it never left, and Broken if the server was lost."""
        await ensure_connected(channel)
        metadata = self._metadata | {TICKET: ticket}
        metadata.pop("user-agent", None)
        begin: Any = channel.unary_stream(self._method)
        onward = begin(
            self._message, metadata=tuple(metadata.items()), timeout=self._call.time_remaining()
        )
        try:
            async for message in onward:
                await self._stream.write(message)
        except grpc.aio.AioRpcError as failure:
            raise error_from(failure, self.request.agent) or Broken() from None
        finally:
            onward.cancel()


def hop_server(serve: Callable[[Hop], Awaitable[None]], max_body: int) -> grpc.aio.Server:
    async def handle(method: str, message: bytes, call: Call) -> None:
        try:
            await serve(Hop(method, message, call))
        except AgentError as error:
            await abort(call, error)

    # On the wire, a unary reply is a stream of one.
    methods: dict[str, Any] = {
        name: grpc.unary_stream_rpc_method_handler(partial(handle, f"/{AGENT_SERVICE}/{name}"))
        for name in ("Invoke", "Stream")
    }
    options = [
        *server_options(max_body),
        ("grpc.keepalive_permit_without_calls", 1),
        ("grpc.http2.min_ping_interval_without_data_ms", PING_MS // 2),
    ]
    handlers = [grpc.method_handlers_generic_handler(AGENT_SERVICE, methods)]
    return grpc.aio.server(handlers=handlers, options=options)
