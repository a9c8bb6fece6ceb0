"""A stream's caller learns why it ended, at whatever point it was interrupted."""

import asyncio

import grpc
import pytest

from par_wire.errors import AgentError
from par_wire.interrupts import Interruptible
from par_wire.rpc.status import abort, open_channel
from par_wire.rpc.streams import StreamWriter


@pytest.mark.parametrize("written", [0, 1])
async def test_a_stream_that_is_interrupted_in_a_write_ends_with_its_error(written):
    async def handle(request, call):
        stream, refusal = StreamWriter(call), AgentError("unauthenticated", "Revoked.", 401)
        try:
            with Interruptible(set()) as block:
                for _ in range(written):
                    await stream.write(b"item")
                asyncio.get_running_loop().call_soon(block.interrupt, refusal)
                await stream.write(b"item")
                await asyncio.Event().wait()
        except AgentError as error:
            await abort(call, error)

    methods = {"Stream": grpc.unary_stream_rpc_method_handler(handle)}
    server = grpc.aio.server(handlers=[grpc.method_handlers_generic_handler("test", methods)])
    port = server.add_insecure_port("127.0.0.1:0")
    await server.start()
    try:
        async with open_channel(f"127.0.0.1:{port}") as channel:
            call = channel.unary_stream("/test/Stream")(b"", timeout=20)
            with pytest.raises(grpc.RpcError):
                [item async for item in call]
            assert await call.code() is grpc.StatusCode.UNAUTHENTICATED
    finally:
        await server.stop(0)
