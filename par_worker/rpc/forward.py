"""Passes any gRPC call on to another server as bytes, with its metadata, status and trailers."""

from collections.abc import AsyncIterator, Sequence
from typing import Any

import grpc

from par_worker.http.upstream import NotSent
from par_worker.rpc.wire import Call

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
    """Every kind of method looks like a two-way stream on the wire."""
    await _connected(channel)
    begin: Any = channel.stream_stream(method)
    onward = begin(requests, metadata=tuple(metadata), timeout=call.time_remaining())
    try:
        await call.send_initial_metadata(tuple(await onward.initial_metadata() or ()))
        async for message in onward:
            await call.write(message)
    except grpc.aio.AioRpcError:
        pass  # The status is passed on below, like any other.
    finally:
        onward.cancel()
    call.set_trailing_metadata(tuple(await onward.trailing_metadata() or ()))
    call.set_code(await onward.code())
    call.set_details(await onward.details())


async def _connected(channel: grpc.aio.Channel) -> None:
    """Connect first: once the request stream is consumed, the call can't go elsewhere."""
    while (state := channel.get_state(try_to_connect=True)) is not grpc.ChannelConnectivity.READY:
        if state not in (grpc.ChannelConnectivity.IDLE, grpc.ChannelConnectivity.CONNECTING):
            raise NotSent
        await channel.wait_for_state_change(state)
