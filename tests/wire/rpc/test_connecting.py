"""Whether a gRPC call may be sent elsewhere is known before it is sent, from its channel."""

import asyncio
import contextlib
import socket

import grpc
import pytest

from par_supervisor.features.cluster.hop import hop_server
from par_wire.http.upstream_connection import Broken, NotSent
from par_wire.rpc.status import ensure_connected, open_channel


async def test_a_socket_that_takes_no_connection_means_not_sent(tmp_path):
    with contextlib.chdir(tmp_path), pytest.raises(NotSent):
        async with open_channel("unix:grpc") as channel:
            await ensure_connected(channel)


async def test_a_server_that_never_speaks_leaves_the_call_to_its_deadline(tmp_path):
    with contextlib.chdir(tmp_path), socket.socket(socket.AF_UNIX) as frozen:
        frozen.bind("grpc")
        frozen.listen()
        async with open_channel("unix:grpc") as channel:
            await ensure_connected(channel, 0.05)
            with pytest.raises(grpc.aio.AioRpcError) as failure:
                await channel.unary_unary("/a.B/C")(b"", timeout=-0.001)
    assert failure.value.code() is grpc.StatusCode.DEADLINE_EXCEEDED


async def test_a_hop_tells_a_call_that_never_left_from_one_whose_server_was_lost():
    async def die(hop):
        dying.append(asyncio.create_task(callee.stop(None)))
        await asyncio.Event().wait()

    async def relay(hop):
        try:
            await hop.pass_on(onward, "")
        except (Broken, NotSent) as failure:
            failures.append(type(failure))

    dying, failures = [], []
    callee, proxy = hop_server(die, 1000), hop_server(relay, 1000)
    onward, inward = (
        open_channel(f"127.0.0.1:{each.add_insecure_port('127.0.0.1:0')}")
        for each in (callee, proxy)
    )
    await callee.start()
    await proxy.start()
    async with onward, inward:
        invoke = inward.unary_stream("/par.v1.Agent/Invoke")
        await invoke(b"").code()
        await dying[0]
        await onward.wait_for_state_change(grpc.ChannelConnectivity.READY)
        await invoke(b"").code()
    await proxy.stop(None)
    assert failures == [Broken, NotSent]
