"""Passes any gRPC call on to another server as bytes, with its metadata, status and trailers."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Sequence
from typing import Any

import grpc

from par_wire.http.upstream_connection import Broken
from par_wire.rpc.status import Call, ensure_connected
from par_wire.rpc.streams import StreamWriter

_READ_AHEAD_TIME = 0.05
_LOSS_SHOWS_WITHIN = 0.05
_LOCAL_METADATA = ("par-", "grpc-", "user-agent")


def passed_metadata(call: Call) -> list[tuple[str, Any]]:
    metadata = call.invocation_metadata() or ()
    return [(key, value) for key, value in metadata if not key.startswith(_LOCAL_METADATA)]


async def forward(
    channel: grpc.aio.Channel,
    method: str,
    requests: AsyncIterator[bytes],
    call: Call,
    metadata: Sequence[tuple[str, Any]],
) -> None:
    """Forward a call of any kind as a two-way stream, which is how all look on the wire.

    A call with just one request is sent with a unary request instead, because grpc.aio reports
    INTERNAL, and not the server's status, if a call ends before a streamed request is written.
    """
    await ensure_connected(channel)  # Before any request is read: it could not be sent elsewhere.
    ahead = _ReadAhead(requests)
    request = await ahead.lone_request()
    begin: Any = channel.stream_stream(method) if request is None else channel.unary_stream(method)
    given = ahead.everything() if request is None else request
    onward = begin(given, metadata=tuple(metadata), timeout=call.time_remaining())
    stream = StreamWriter(call)
    try:
        await stream.begin(tuple(await onward.initial_metadata() or ()))
        async for message in onward:
            await stream.write(message)
    except grpc.aio.AioRpcError:
        pass  # The status is passed on below, like any other.
    finally:
        onward.cancel()
        ahead.pending.cancel()
    trailers, code = tuple(await onward.trailing_metadata() or ()), await onward.code()
    # To a health check, a lost server's UNAVAILABLE is the right answer.
    unexplained = code is grpc.StatusCode.UNAVAILABLE and not trailers
    if unexplained and not method.startswith("/grpc.health.") and await _is_lost(channel):
        raise Broken
    call.set_trailing_metadata(trailers)
    call.set_code(code)
    call.set_details(await onward.details())


class _ReadAhead:
    """Peeks at a stream of requests, to tell a single request from several."""

    def __init__(self, requests: AsyncIterator[bytes]) -> None:
        self._requests = aiter(requests)
        self._read: list[bytes] = []
        self.pending = self._read_on()

    def _read_on(self) -> asyncio.Future[bytes | None]:
        return asyncio.ensure_future(anext(self._requests, None))

    async def lone_request(self) -> bytes | None:
        """The only request, if the stream promptly ends after exactly one. Otherwise None."""
        while len(self._read) < 2:
            await asyncio.wait([self.pending], timeout=_READ_AHEAD_TIME)
            if not self.pending.done():
                break
            if (request := self.pending.result()) is None:
                return self._read[0] if self._read else None
            self._read.append(request)
            self.pending = self._read_on()
        return None

    async def everything(self) -> AsyncIterator[bytes]:
        while self._read:
            yield self._read.pop(0)
        while (request := await self.pending) is not None:
            self.pending = self._read_on()
            yield request


async def _is_lost(channel: grpc.aio.Channel) -> bool:
    """Tells a connection that broke from a server that answered UNAVAILABLE itself."""
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(_LOSS_SHOWS_WITHIN):
            while channel.get_state() is grpc.ChannelConnectivity.READY:
                await asyncio.sleep(_LOSS_SHOWS_WITHIN / 10)
            return True
    return False
