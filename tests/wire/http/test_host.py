"""The HTTP server under every worker and the public port, with the proxy's client in front."""

import asyncio
import contextlib
import gc
import socket
import weakref

from par_wire.http.exchange import exchange_of
from par_wire.http.host import HttpHost
from par_wire.http.messages import read_body
from par_wire.http.upstream import Upstream
from par_wire.http.upstream_connection import UpstreamRequest


@contextlib.asynccontextmanager
async def hosting(app, folder, **options):
    listener, host = socket.socket(socket.AF_UNIX), HttpHost(app, lifespan=False, **options)
    with contextlib.chdir(folder):  # A socket's path is short.
        listener.bind("http")
        await host.start([listener])
        upstream = Upstream("http")
        try:
            yield upstream
        finally:
            upstream.close()
            await host.close()


def post(path, body):
    return UpstreamRequest(
        b"POST %s HTTP/1.1\r\ncontent-length: %d\r\n\r\n%s" % (path, len(body), body)
    )


async def exchange(upstream, path, body=b"{}"):
    reply = await upstream.send(post(path, body), 30)
    try:
        return await reply.read_all(2**30)
    finally:
        reply.release()


async def test_a_failure_after_one_reply_spares_the_next_call_on_the_connection(tmp_path):
    second_began, first_failed = asyncio.Event(), asyncio.Event()

    async def app(scope, receive, send):
        if scope["path"] == "/second":
            second_began.set()
            await first_failed.wait()
        await exchange_of(receive).reply_json(b'"%s"' % scope["raw_path"])
        if scope["path"] == "/first":
            await second_began.wait()
            first_failed.set()
            raise RuntimeError("a background task failed")

    async with hosting(app, tmp_path) as upstream:
        assert await exchange(upstream, b"/first") == b'"/first"'
        assert await exchange(upstream, b"/second") == b'"/second"'


async def test_large_requests_share_a_connection_unless_one_is_answered_early(tmp_path):
    connections = []

    async def app(scope, receive, send):
        cycle = exchange_of(receive)
        connections.append(cycle.transport)
        if scope["path"] == "/early":
            await cycle.reply_json(b"0")
            cycle.transport.pause_reading()
        else:
            await cycle.reply_json(await read_body(receive, 2**30))

    large = bytes(range(256)) * 2**15
    async with hosting(app, tmp_path) as upstream:
        assert await exchange(upstream, b"/echo", large) == large
        assert await exchange(upstream, b"/early", large) == b"0"
        assert await exchange(upstream, b"/echo") == b"{}"
    assert connections[0] is connections[1] is not connections[2]


async def test_a_connection_closes_when_idle_but_not_during_a_longer_call(tmp_path):
    async def app(scope, receive, send):
        await asyncio.sleep(float(await read_body(receive, 10)))
        await exchange_of(receive).reply_json(b"null")

    async with hosting(app, tmp_path, keep_alive=0.4):
        client = socket.socket(socket.AF_UNIX)
        client.connect("http")
        client.sendall(post(b"/", b"0.5").first)  # Before the server can begin to time it.
        reader, writer = await asyncio.open_unix_connection(sock=client)
        with contextlib.closing(writer):
            await reader.readuntil(b"null")
            assert await asyncio.wait_for(reader.read(), 30) == b""


async def test_half_a_request_does_not_hold_a_connection_open(tmp_path):
    async with hosting(None, tmp_path, keep_alive=0.05):
        reader, writer = await asyncio.open_unix_connection("http")
        with contextlib.closing(writer):
            writer.write(b"POST / HTT")
            assert await asyncio.wait_for(reader.read(), 30) == b""


async def test_a_closed_connection_is_freed_without_the_collector(tmp_path):
    connections = weakref.WeakSet()

    async def app(scope, receive, send):
        connections.add(exchange_of(receive).transport.get_protocol())
        await exchange_of(receive).reply_json(b"0")

    gc.disable()
    try:
        async with hosting(app, tmp_path) as upstream:
            await exchange(upstream, b"/")
            assert len(connections) == 1
        await asyncio.sleep(0)
        assert not connections
    finally:
        gc.enable()
