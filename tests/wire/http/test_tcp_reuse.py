"""A pooled TCP connection that its server closes: the request is sent again only if unread."""

import asyncio
import socket
import struct

import pytest

from par_wire.http.upstream import Upstream
from par_wire.http.upstream_connection import Broken, UpstreamRequest

REQUEST = UpstreamRequest(b"POST / HTTP/1.1\r\ncontent-length: 0\r\n\r\n")


class Server:
    def __init__(self):
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.listener.setblocking(False)
        self.upstream = Upstream(self.listener.getsockname()[1])
        self.ends = []

    async def accept(self):
        self.ends.append((await asyncio.get_running_loop().sock_accept(self.listener))[0])

    async def read(self):
        assert await asyncio.get_running_loop().sock_recv(self.ends[-1], 1000) == REQUEST.first

    async def serve_a_new_connection(self):
        await self.accept()
        await self.read()
        self.ends[-1].send(b"HTTP/1.1 204 No Content\r\n\r\n")

    async def call_on_a_new_connection(self):
        serving = asyncio.create_task(self.serve_a_new_connection())
        (await self.upstream.send(REQUEST, 30)).release()
        await serving


@pytest.fixture
async def server(monkeypatch):
    monkeypatch.setattr(Upstream, "longest_rest", 1000)
    server = Server()
    await server.call_on_a_new_connection()
    yield server
    server.upstream.close()
    for each in (server.listener, *server.ends):
        each.close()
    await asyncio.sleep(0)


async def test_a_request_that_came_after_the_close_is_sent_again(server):
    server.ends[0].close()  # The loop has no turn to notice this before the request is written.
    await server.call_on_a_new_connection()


@pytest.mark.parametrize("resets", [False, True])
async def test_a_request_that_was_read_is_not(server, resets):
    call = asyncio.create_task(server.upstream.send(REQUEST, 30))
    await server.read()
    server.ends[0].setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", resets, 0))
    server.ends[0].close()
    with pytest.raises(Broken):
        await call


async def test_a_connection_that_rested_long_is_not_used(server, monkeypatch):
    monkeypatch.setattr(Upstream, "longest_rest", -1)
    await server.call_on_a_new_connection()
    assert await asyncio.get_running_loop().sock_recv(server.ends[0], 1000) == b""


async def test_a_connection_that_is_never_accepted_times_out():
    with pytest.raises(TimeoutError):
        await Upstream(asyncio.get_running_loop().create_future).send(REQUEST, 0.01)
