"""What PAR's server does with a client that bends HTTP or WebSocket, or never reads."""

import asyncio
import contextlib
import socket

from websockets.frames import Frame

from par_wire.http.messages import read_body
from tests.wire.http.test_asgi_server import body, par, raw, start

CHUNKED = b"POST / HTTP/1.1\r\nconnection: close\r\ntransfer-encoding: chunked\r\n"


async def mirror(scope, receive, send):
    """Answers with the path, the names of the headers, and the body."""
    assert scope["type"] == "http"
    data = await read_body(receive, 1000)
    reply = b" ".join([scope["raw_path"], *(name for name, _ in scope["headers"]), data])
    await send(start(200, (b"content-length", b"%d" % len(reply))))
    await send(body(reply))


async def mirrored(request):
    async with par(mirror) as port, asyncio.timeout(5):
        return await raw(port, request)


@contextlib.asynccontextmanager
async def connected(app):
    """A socket that reads only when told to."""
    async with par(app) as port, asyncio.timeout(10):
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
