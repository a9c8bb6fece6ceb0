"""A reply's parts, passed on as they arrive while its reader goes on waiting."""

import asyncio
import contextlib
import socket
from types import SimpleNamespace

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


@pytest.fixture
async def clock(reply, monkeypatch):
    """Stands still until a test moves it. The loop's timers keep the real time."""
    loop = asyncio.get_running_loop()
    clock = SimpleNamespace(
        now=loop.time(), call_later=loop.call_later, create_future=loop.create_future
    )
    clock.time = lambda: clock.now
    monkeypatch.setattr(reply, "_loop", clock)
    return clock


async def test_small_parts_in_quick_succession_are_gathered(reply, client, clock, socket_pair):
    reader = await waiting(reply, client)
    reply.data_received(as_chunk(b"a"))
    assert reply.transport.is_reading()
    reply.data_received(as_chunk(b"b"))
    assert (client.parts, reply.transport.is_reading()) == ([b"a", b"b"], False)
    socket_pair[1].sendall(as_chunk(b"c") + as_chunk(b"d") + b"0\r\n\r\n")
    assert (await reader, reply.transport.is_reading()) == (b"cd", True)


@pytest.mark.parametrize(("size", "seconds_apart"), [(1, 0.005), (4096, 0)])
async def test_a_slow_stream_or_a_download_never_waits(reply, client, clock, size, seconds_apart):
    reader = await waiting(reply, client)
    for _ in range(3):
        reply.data_received(as_chunk(b"a" * size))
        assert reply.transport.is_reading()
        clock.now += seconds_apart
    reader.cancel()
    assert len(client.parts) == 3


async def test_an_early_reply_arrives_whole_though_the_upload_then_fails(
    reply, client, clock, socket_pair
):
    reply.transport.write(bytes(4_000_000))  # More of the request than the socket holds.
    reader = await waiting(reply, client)
    reply.data_received(as_chunk(b"a"))
    reply.data_received(as_chunk(b"b"))
    socket_pair[1].sendall(as_chunk(b"c") + b"0\r\n\r\n")
    socket_pair[1].close()
    assert (await reader, reply.complete, client.parts) == (b"c", True, [b"a", b"b"])
