"""Passes an ASGI request to an upstream server and its reply back, unchanged and streaming."""

from collections.abc import AsyncIterator, Callable

from par_wire.errors import body_too_large
from par_wire.http.asgi import Receive, Scope, Send
from par_wire.http.messages import ClientGone, Headers
from par_wire.http.upstream_connection import UpstreamConnection, UpstreamRequest

_HOP_BY_HOP = frozenset(
    b"connection keep-alive proxy-authenticate proxy-authorization proxy-connection te trailer "
    b"transfer-encoding upgrade".split()
)
_SET_HERE = frozenset({b"content-length", b"expect"})
_NO_LIMIT = 2**63


def end_to_end(headers: Headers) -> Headers:
    """Drop the hop-by-hop headers, including any that `Connection` names."""
    kept = [header for header in headers if header[0] not in _HOP_BY_HOP]
    if len(kept) == len(headers):
        return kept
    named = {
        token.strip().lower()
        for name, value in headers
        if name == b"connection"
        for token in value.split(b",")
    }
    return kept if named <= _HOP_BY_HOP else [header for header in kept if header[0] not in named]


def header_lines(headers: Headers) -> bytes:
    """Headers for the wire, less the length (set anew) and `Expect` (answered here)."""
    return b"".join([b"%s: %s\r\n" % header for header in headers if header[0] not in _SET_HERE])


def request_target(raw_path: bytes, scope: Scope) -> bytes:
    query: bytes = scope["query_string"]
    return raw_path + b"?" + query if query else raw_path


class IncomingBody:
    """A request's body. Only its first part is held, so an upload of any size takes flat memory."""

    __slots__ = ("_length", "_limit", "_receive", "more", "start")

    def __init__(self, receive: Receive, length: int | None, limit: int = _NO_LIMIT) -> None:
        if length is not None and length > limit:
            raise body_too_large(limit)
        self._receive = receive
        self._length = length
        self._limit = limit
        self.start = b""
        self.more = True

    async def read_start(self) -> None:
        self.start = await self._next()
        if len(self.start) > self._limit:
            raise body_too_large(self._limit)

    def request(self, method: bytes, target: bytes, lines: bytes) -> UpstreamRequest:
        head = b"%s %s HTTP/1.1\r\n%s" % (method, target, lines)
        expects_body = method != b"HEAD"
        if not self.more:
            if self.start or method not in (b"GET", b"HEAD"):
                head += b"content-length: %d\r\n" % len(self.start)
            return UpstreamRequest(head + b"\r\n" + self.start, None, expects_body)
        if self._length is not None:
            head += b"content-length: %d\r\n\r\n" % self._length
            return UpstreamRequest(head + self.start, self._rest(), expects_body)
        head += b"transfer-encoding: chunked\r\n\r\n"
        return UpstreamRequest(head + as_chunk(self.start), self._chunked_rest(), expects_body)

    async def _next(self) -> bytes:
        message = await self._receive()
        if message["type"] != "http.request":
            raise ClientGone
        self.more = message["more_body"]
        chunk: bytes = message["body"]
        return chunk

    async def _rest(self) -> AsyncIterator[bytes]:
        size = len(self.start)
        while self.more:
            chunk = await self._next()
            size += len(chunk)
            if size > self._limit:
                raise body_too_large(self._limit)
            yield chunk

    async def _chunked_rest(self) -> AsyncIterator[bytes]:
        async for chunk in self._rest():
            yield as_chunk(chunk)
        yield b"0\r\n\r\n"


def as_chunk(data: bytes) -> bytes:
    return b"%x\r\n%s\r\n" % (len(data), data) if data else b""


def reply_headers(reply: UpstreamConnection) -> Headers:
    # Our own server adds the date, and refuses a length on a status that has no body.
    dropped = (b"date", b"content-length") if reply.status in (204, 304) else (b"date",)
    return [header for header in end_to_end(reply.headers) if header[0] not in dropped]


async def pass_reply(
    reply: UpstreamConnection,
    headers: Headers,
    send: Send,
    send_now: Callable[[bytes], bool] | None = None,
) -> None:
    """Stream the reply to the client. While a slow client holds up `send`, upstream waits too.

    `send_now` is the client's `Exchange.send_now`, if no part needs to go through `send`.
    """
    await send({"type": "http.response.start", "status": reply.status, "headers": headers})
    more = True
    while more:
        body = await reply.read(send_now)
        more = not reply.complete
        await send({"type": "http.response.body", "body": body, "more_body": more})
