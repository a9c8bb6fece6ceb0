"""Small pieces of ASGI: whole bodies, JSON replies and errors."""

import contextlib
import io
import itertools
import os
import re
from collections.abc import Sequence

from par_wire.errors import AgentError, body_too_large
from par_wire.http.asgi import Receive, Scope, Send

Headers = list[tuple[bytes, bytes]]

JSON = (b"content-type", b"application/json")
# This key is set in a scope's state once its WebSocket has been accepted.
WEBSOCKET_OPEN = "par.websocket_open"
# The WebSocket close code for an error's status: 1008 is policy violation, 1012 service restart.
_CLOSE_CODES = {401: 1008, 403: 1008, 404: 1008, 408: 1008, 503: 1012}
_INTERNAL_ERROR = 1011
_USABLE_ID = re.compile(r"[\w.:-]{1,128}", re.ASCII)


class ClientGone(Exception):
    """The client left before it had sent its whole request."""


class RequestIds:
    """Keeps a caller's own id if it is safe to log and to send on, and otherwise makes one."""

    def __init__(self) -> None:
        self._numbers = itertools.count(int.from_bytes(os.urandom(10)) // 2)

    def choose(self, offered: str | None) -> str:
        if offered and _USABLE_ID.fullmatch(offered):
            return offered
        return next(self._numbers).to_bytes(10).hex()


async def read_body(receive: Receive, limit: int) -> bytes:
    body: io.BytesIO | None = None  # Unlike a join, it needs no second copy.
    size = 0
    while True:
        message = await receive()
        if message["type"] != "http.request":
            raise ClientGone
        chunk: bytes = message["body"]
        size += len(chunk)
        if size > limit:
            raise body_too_large(limit)
        if body is None and not message["more_body"]:
            return chunk
        body = body or io.BytesIO()
        body.write(chunk)
        if not message["more_body"]:
            return body.getvalue()


async def send_json(
    send: Send, body: bytes, status: int = 200, extra: Sequence[tuple[bytes, bytes]] = ()
) -> None:
    headers = [JSON, (b"content-length", b"%d" % len(body)), *extra]
    await send({"type": "http.response.start", "status": status, "headers": headers})
    await send({"type": "http.response.body", "body": body})


def error_headers(status: int, details: object = None) -> Headers:
    if status in (429, 503):
        wait = details.get("retry_after") if isinstance(details, dict) else None
        return [(b"retry-after", b"%d" % (wait if isinstance(wait, int) and wait > 0 else 1))]
    if status == 401:
        return [(b"www-authenticate", b"Bearer")]
    return []


async def send_error(
    scope: Scope,
    send: Send,
    error: AgentError,
    request_id: str,
    extra: Sequence[tuple[bytes, bytes]] = (),
) -> None:
    body = error.to_json(request_id)
    headers = [*error_headers(error.status, error.details), *extra]
    if scope["type"] == "http":
        await send_json(send, body, error.status, headers)
    elif scope["state"].get(WEBSOCKET_OPEN):
        code = _CLOSE_CODES.get(error.status, _INTERNAL_ERROR)
        with contextlib.suppress(OSError, RuntimeError):  # If it has closed already.
            await send({"type": "websocket.close", "code": code, "reason": error.code[:30]})
    else:
        await refuse_websocket(send, error.status, [JSON, *headers], body)


async def refuse_websocket(send: Send, status: int, headers: Headers, body: bytes) -> None:
    await send({"type": "websocket.http.response.start", "status": status, "headers": headers})
    await send({"type": "websocket.http.response.body", "body": body})
