"""The proxy's HTTP client, against a server that breaks the rules."""

import asyncio
import contextlib

import pytest

from par_wire.http.upstream import Upstream
from par_wire.http.upstream_connection import Broken, UpstreamRequest

CHUNKED = b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n"


@pytest.mark.parametrize(
    "start",
    [b"HTTP/1.1 200 OK\r\nendless: ", CHUNKED + b"0\r\nendless: ", b"HTTP/1.1 999 Odd\r\n\r\n"],
    ids=["header", "trailer", "status"],
)
async def test_a_reply_that_cannot_be_passed_on_is_broken(start):
    async def answer(reader, writer):
        with contextlib.closing(writer), contextlib.suppress(ConnectionError):
            await reader.readuntil(b"\r\n\r\n")
            writer.write(start + b"x" * 2**20)
            await reader.read()

    async with await asyncio.start_server(answer, "127.0.0.1", 0) as server:
        upstream = Upstream(server.sockets[0].getsockname()[1])
        with pytest.raises(Broken):
            reply = await upstream.send(UpstreamRequest(b"GET / HTTP/1.1\r\n\r\n"), 60)
            with contextlib.closing(reply.transport):
                await reply.read_all(2**30)
