"""What PAR's server does with a client that bends HTTP or WebSocket, or never reads."""

import asyncio
import contextlib
import socket
import tracemalloc

import pytest
from websockets.frames import Frame, Opcode

from par_wire.http.messages import read_body
from par_wire.http.websocket import relay_websocket
from tests.wire.http.test_asgi_server import body, echoing, handshake, par, raw, start

CHUNKED = b"POST / HTTP/1.1\r\nconnection: close\r\ntransfer-encoding: chunked\r\n"


async def mirror(scope, receive, send):
    """Answers with the path, the names of the headers, and the body."""
    assert scope["type"] == "http"
    data = await read_body(receive, 1000)
    reply = b" ".join([scope["raw_path"], *(name for name, _ in scope["headers"]), data])
    await send(start(200, (b"content-length", b"%d" % len(reply))))
    await send(body(reply))


async def mirrored(request):
    async with par(mirror) as port, asyncio.timeout(60):
        return await raw(port, request)


@contextlib.asynccontextmanager
async def connected(app):
    """A socket that reads only when told to."""
    async with par(app) as port, asyncio.timeout(60):
        with socket.socket() as client:
            client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
            client.connect(("127.0.0.1", port))
            client.setblocking(False)
            yield client, asyncio.get_running_loop()


def frame(opcode, data=b"", fin=True):
    return Frame(opcode, data, fin).serialize(mask=True)


async def test_trailers_never_become_headers():
    reply = await mirrored(CHUNKED + b"\r\n2\r\nok\r\n0\r\nauthorization: a\r\nhost: b\r\n\r\n")
    assert reply.endswith(b"\r\n\r\n/ connection transfer-encoding ok")


@pytest.mark.parametrize(
    "request_",
    [
        CHUNKED + b"content-length: 5\r\n\r\n0\r\n\r\n",
        CHUNKED + b"transfer-encoding: identity\r\n\r\n0\r\n\r\n",
        CHUNKED + b"\r\n2\nok\r\n0\r\n\r\n",
        CHUNKED + b"\r\n2;a\nb\r\nok\r\n0\r\n\r\n",
        CHUNKED + b"\r\n1\r\nok\r\n0\r\n\r\n",
        b"POST / HTTP/1.0\r\ncontent-length: 1\r\ncontent-length: 2\r\n\r\nok",
        b"POST / HTTP/1.0\r\ncontent-length: +2\r\n\r\nok",
        b"POST / HTTP/1.0\r\ncontent-length : 2\r\n\r\nok",
        b"GET / HTTP/1.0\r\na: 1\nb: 2\r\n\r\n",
        b"GET / HTTP/1.0\r\na: 1\rb: 2\r\n\r\n",
        b"GET / HTTP/1.0\r\na: 1\r\n b: 2\r\n\r\n",
        b"GET / HTTP/1.0\r\na: \0\r\n\r\n",
        b"GET / HTTP/1.0\r\nhost: a\r\nhost: b\r\n\r\n",
    ],
)
async def test_a_request_that_two_servers_could_read_differently_is_refused(request_):
    assert (await mirrored(request_)).startswith(b"HTTP/1.1 400 ")


@pytest.mark.parametrize("host", [b"a/other?", b"user@a", b""])
async def test_a_relayed_websocket_reaches_only_the_path_that_it_asked_for(host):
    seen = []

    async def inner(scope, receive, send):
        assert scope["type"] == "websocket"
        seen.append((scope["raw_path"], dict(scope["headers"]).get(b"authorization")))
        await send({"type": "websocket.close"})

    async def proxy(scope, receive, send):
        await relay_websocket(scope, receive, send, inner_port, scope["raw_path"], scope["headers"])

    async with par(inner) as inner_port, par(proxy) as port, asyncio.timeout(60):
        await raw(port, handshake(b"/ws").replace(b"Host: a", b"Host: " + host))
    assert seen == [(b"/ws", None)]


async def test_a_whole_url_with_no_path_asks_for_the_root():
    assert (await mirrored(b"GET http://a HTTP/1.0\r\n\r\n")).endswith(b"\r\n\r\n/ ")


async def test_a_refusal_is_never_written_into_a_response_under_way():
    async def app(scope, receive, send):
        assert scope["type"] == "http"
        await send(start(200, (b"content-length", b"20")))
        await send(body(b"begun", more=True))
        while (await receive())["type"] != "http.disconnect":
            pass

    async with par(app) as port, asyncio.timeout(60):
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        with contextlib.closing(writer):
            writer.write(b"GET / HTTP/1.1\r\n\r\n")
            await reader.readuntil(b"begun")
            writer.write(b"nonsense\r\n\r\n")
            assert await reader.read() == b""


@pytest.mark.parametrize("more", [False, True])
async def test_no_websocket_begins_behind_a_response_that_is_unread_or_unfinished(more):
    kinds, answered = [], asyncio.Event()

    async def app(scope, receive, send):
        kinds.append(scope["type"])
        assert scope["type"] == "http"
        await send(start())
        await send(body(bytes(1 if more else 8_000_000), more))
        answered.set()
        while (await receive())["type"] != "http.disconnect":
            pass

    async with connected(app) as (client, loop):
        await loop.sock_sendall(client, b"GET / HTTP/1.1\r\n\r\n")
        await answered.wait()
        await loop.sock_sendall(client, handshake())
        with contextlib.suppress(ConnectionError):
            while await loop.sock_recv(client, 2**20):
                pass
    assert "websocket" not in kinds


async def test_a_client_that_pings_and_never_reads_is_dropped():
    async with connected(echoing(asyncio.Queue())) as (client, loop):
        await loop.sock_sendall(client, handshake())
        await loop.sock_recv(client, 1000)
        with pytest.raises(ConnectionError):
            await loop.sock_sendall(client, frame(Opcode.PING, bytes(125)) * 200_000)


async def test_empty_fragments_of_a_message_take_no_memory():
    async def send_fragments():
        await loop.sock_sendall(client, frame(Opcode.CONT, fin=False) * 500 + frame(Opcode.PING))
        assert await loop.sock_recv(client, 2) == b"\x8a\x00"

    async with connected(echoing(asyncio.Queue())) as (client, loop):
        await loop.sock_sendall(client, handshake())
        await loop.sock_recv(client, 1000)
        await loop.sock_sendall(client, frame(Opcode.TEXT, b"a", fin=False))
        await send_fragments()  # Code takes memory when it first runs, above all under coverage.
        tracemalloc.start()
        try:
            await send_fragments()
            snapshot = tracemalloc.take_snapshot()
        finally:
            tracemalloc.stop()
        # Only the server's memory: the process has other tests' threads too.
        ours = [tracemalloc.Filter(True, f"*/{name}/*") for name in ("par_wire", "websockets")]
        assert sum(trace.size for trace in snapshot.filter_traces(ours).traces) < 4000
        await loop.sock_sendall(client, frame(Opcode.CONT, b"b"))
        assert await loop.sock_recv(client, 10) == b"\x81\x02ab"
