"""Passes any gRPC call on to another server as bytes, with its metadata, status and trailers."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Sequence
from typing import Any

import grpc

from par_wire.http.reply import Broken, NotSent
from par_wire.rpc.status import Call, write_message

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
    """Every kind of method looks like a two-way stream on the wire.

    A lone request is still sent as one, because grpc.aio replaces the server's status with
    INTERNAL when that ends a call before a streamed request has been written.
    """
    await _connected(channel)
    ahead = _ReadAhead(requests)
    request = await ahead.lone_request()
    begin: Any = channel.stream_stream(method) if request is None else channel.unary_stream(method)
    given = ahead.everything() if request is None else request
    onward = begin(given, metadata=tuple(metadata), timeout=call.time_remaining())
    try:
        await call.send_initial_metadata(tuple(await onward.initial_metadata() or ()))
        async for message in onward:
            await write_message(call, message)
    except grpc.aio.AioRpcError:
        pass  # The status is passed on below, like any other.
    finally:
        onward.cancel()
        ahead.close()
    trailers, code = tuple(await onward.trailing_metadata() or ()), await onward.code()
    # To a health check, a lost server's UNAVAILABLE is the right answer.
    unexplained = code is grpc.StatusCode.UNAVAILABLE and not trailers
    if unexplained and not method.startswith("/grpc.health.") and await _is_lost(channel):
        raise Broken
    call.set_trailing_metadata(trailers)
    call.set_code(code)
    call.set_details(await onward.details())


class _ReadAhead:
    def __init__(self, requests: AsyncIterator[bytes]) -> None:
        self._requests = aiter(requests)
        self._read: list[bytes] = []
        self._next = self._read_on()

    def _read_on(self) -> asyncio.Future[bytes | None]:
        return asyncio.ensure_future(anext(self._requests, None))

    async def lone_request(self) -> bytes | None:
        """The request, if it is plain at once that there is exactly one."""
        while len(self._read) < 2:
            await asyncio.wait([self._next], timeout=_READ_AHEAD_TIME)
            if not self._next.done():
                break
            if (request := self._next.result()) is None:
                return self._read[0] if self._read else None
            self._read.append(request)
            self._next = self._read_on()
        return None

    async def everything(self) -> AsyncIterator[bytes]:
        while self._read:
            yield self._read.pop(0)
        while (request := await self._next) is not None:
            self._next = self._read_on()
            yield request

    def close(self) -> None:
        self._next.cancel()


async def _connected(channel: grpc.aio.Channel) -> None:
    """Connect first: once the request stream is consumed, the call can't go elsewhere."""
    while (state := channel.get_state(try_to_connect=True)) is not grpc.ChannelConnectivity.READY:
        if state not in (grpc.ChannelConnectivity.IDLE, grpc.ChannelConnectivity.CONNECTING):
            raise NotSent
        await channel.wait_for_state_change(state)


async def _is_lost(channel: grpc.aio.Channel) -> bool:
    """Tells a connection that broke from a server that answered UNAVAILABLE itself."""
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(_LOSS_SHOWS_WITHIN):
            while channel.get_state() is grpc.ChannelConnectivity.READY:
                await asyncio.sleep(_LOSS_SHOWS_WITHIN / 10)
            return True
    return False
