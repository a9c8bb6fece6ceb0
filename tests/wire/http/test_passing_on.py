"""A reply's parts, passed on as they arrive while its reader goes on waiting."""

import asyncio
import contextlib
import socket

import pytest

from par_wire.http.relay import as_chunk
from par_wire.http.upstream_connection import UpstreamConnection, UpstreamRequest

HEAD = b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n"


class Client:
    def __init__(self):
        self.parts, self.has_room = [], True

    def send_now(self, part):
        if self.has_room:
            self.parts.append(part)
        return self.has_room


@pytest.fixture
def client():
    return Client()


@pytest.fixture
async def reply(socket_pair):
    """Its head is in. A test hands it the rest, and so decides what arrives together."""
    connection = UpstreamConnection(lambda _: None)
    loop = asyncio.get_running_loop()
    await loop.create_unix_connection(lambda: connection, sock=socket_pair[0])
    connection.begin(UpstreamRequest(b"GET / HTTP/1.1\r\n\r\n"), local=True, silence=3600)
    connection.data_received(HEAD)
    yield connection
    connection.transport.abort()
    await asyncio.sleep(0)


@pytest.fixture
def socket_pair():
    ours, theirs = socket.socketpair()
    with ours, theirs:
        yield ours, theirs


async def waiting(reply, client):
    reader = asyncio.create_task(reply.read(client.send_now))
    await asyncio.sleep(0)
    return reader


async def test_only_the_last_part_wakes_the_reader(reply, client):
    reader = await waiting(reply, client)
    reply.data_received(as_chunk(b"a"))
    reply.data_received(as_chunk(b"b") + as_chunk(b"c"))
    assert client.parts == [b"a", b"bc"]
    reply.data_received(as_chunk(b"d") + b"0\r\n\r\n")
    assert (await reader, reply.complete, client.parts) == (b"d", True, [b"a", b"bc"])


async def test_no_part_overtakes_one_that_the_client_had_no_room_for(reply, client):
    reader = await waiting(reply, client)
    client.has_room = False
    reply.data_received(as_chunk(b"a"))
    client.has_room = True
    reply.data_received(as_chunk(b"b"))
    assert (await reader, client.parts) == (b"ab", [])


async def test_nothing_is_passed_on_from_the_moment_of_a_cancellation(reply, client):
    reader = await waiting(reply, client)
    reader.cancel()
    reply.data_received(as_chunk(b"a"))
    with contextlib.suppress(asyncio.CancelledError):
        await reader
    reply.data_received(as_chunk(b"b"))
    assert client.parts == []


async def test_the_silence_is_timed_anew_from_each_part(reply, client, monkeypatch):
    reader = await waiting(reply, client)
    monkeypatch.setattr(reply, "_silence", 0)
    reply.data_received(as_chunk(b"a"))
    with pytest.raises(TimeoutError):
        await reader
    assert client.parts == [b"a"]
