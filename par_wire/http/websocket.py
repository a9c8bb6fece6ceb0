"""Passes a WebSocket to an upstream server, message by message."""

import asyncio
import contextlib
import socket
from collections.abc import Awaitable, Callable
from urllib.parse import quote

from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import ConnectionClosed, InvalidStatus, WebSocketException
from websockets.frames import EXTERNAL_CLOSE_CODES, CloseCode
from websockets.http11 import Response

from par_wire.http.asgi import Receive, Scope, Send
from par_wire.http.host import MAX_MESSAGE
from par_wire.http.messages import WEBSOCKET_OPEN, Headers, refuse_websocket
from par_wire.http.relay import end_to_end
from par_wire.http.upstream_connection import Broken, NotSent

_OWN_HEADERS = (b"sec-websocket-", b"host", b"date", b"content-length")


async def relay_websocket(
    scope: Scope,
    receive: Receive,
    send: Send,
    address: str | int,
    target: bytes,
    headers: Headers,
    on_cut: Callable[[], Awaitable[None]] | None = None,
) -> int:
    """Returns the handshake's status.

    `on_cut` is awaited if the server goes without a close frame, and may raise the cause.
    """
    # Quoted, or a Host such as `a/other?` would choose the path that the server is asked for.
    host = quote(dict(headers).get(b"host") or b"localhost", safe=":[]")
    try:
        upstream = await connect(
            f"ws://{host}{target.decode('latin-1')}",
            sock=await _open(address),
            additional_headers=[
                (n.decode(), v.decode("latin-1")) for n, v in _forwardable(headers)
            ],
            subprotocols=scope["subprotocols"] or None,
            user_agent_header=None,
            compression=None,
            ping_interval=None,
            open_timeout=60,
            close_timeout=1,
            max_size=scope["state"].get(MAX_MESSAGE),
            max_queue=4,
        )
    except InvalidStatus as refusal:
        reply = refusal.response
        await refuse_websocket(send, reply.status_code, _reply_headers(reply), bytes(reply.body))
        return reply.status_code
    except (WebSocketException, OSError, ValueError) as error:
        raise Broken from error
    async with upstream:
        assert upstream.response is not None
        await receive()
        passed = _reply_headers(upstream.response)
        await send(
            {"type": "websocket.accept", "subprotocol": upstream.subprotocol, "headers": passed}
        )
        scope["state"][WEBSOCKET_OPEN] = True
        inward = asyncio.create_task(_client_to_server(receive, upstream))
        try:
            # `send` raises these when the client has already gone.
            with contextlib.suppress(OSError, RuntimeError):
                await _server_to_client(upstream, send, on_cut)
        finally:
            inward.cancel()
    return 101


async def _open(address: str | int) -> socket.socket:
    is_path = isinstance(address, str)
    connection = socket.socket(socket.AF_UNIX if is_path else socket.AF_INET)
    connection.setblocking(False)
    try:
        peer = address if isinstance(address, str) else ("127.0.0.1", address)
        await asyncio.get_running_loop().sock_connect(connection, peer)
    except OSError as error:
        connection.close()
        raise NotSent from error
    return connection


def _reply_headers(reply: Response) -> Headers:
    given = reply.headers.raw_items()
    return _forwardable([(n.lower().encode(), v.encode("latin-1", "replace")) for n, v in given])


def _forwardable(headers: Headers) -> Headers:
    return [header for header in end_to_end(headers) if not header[0].startswith(_OWN_HEADERS)]


def _sendable(code: int | None, otherwise: CloseCode) -> int:
    """Some close codes only describe what happened, and may not go on the wire."""
    if code == CloseCode.NO_STATUS_RCVD:
        return CloseCode.NORMAL_CLOSURE
    return code if code and (code in EXTERNAL_CLOSE_CODES or 3000 <= code < 5000) else otherwise


async def _client_to_server(receive: Receive, upstream: ClientConnection) -> None:
    with contextlib.suppress(ConnectionClosed):
        while (message := await receive())["type"] == "websocket.receive":
            text = message.get("text")
            await upstream.send(message["bytes"] if text is None else text)
        code = _sendable(message.get("code"), CloseCode.GOING_AWAY)
        await upstream.close(code, message.get("reason") or "")


async def _server_to_client(
    upstream: ClientConnection, send: Send, on_cut: Callable[[], Awaitable[None]] | None
) -> None:
    with contextlib.suppress(ConnectionClosed):
        async for data in upstream:
            kind = "text" if isinstance(data, str) else "bytes"
            await send({"type": "websocket.send", kind: data})
    if on_cut is not None and upstream.close_code == CloseCode.ABNORMAL_CLOSURE:
        await on_cut()
    code = _sendable(upstream.close_code, CloseCode.INTERNAL_ERROR)
    await send({"type": "websocket.close", "code": code, "reason": upstream.close_reason})
