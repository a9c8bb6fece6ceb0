"""One HTTP request and its response, as the `receive` and `send` of an ASGI app."""

import asyncio
import math
from collections.abc import Awaitable, Callable

from par_wire.errors import silent_body
from par_wire.http.asgi import Message, Receive, Scope
from par_wire.http.config import HostState, log
from par_wire.http.flow import ClientConnection
from par_wire.http.heads import PLAIN_TEXT, STATUS_LINES, check_header, error_head

_READ_AHEAD = 256 * 1024
# Past this size, joining a body to its head costs more than writing the two with `writelines`.
_WORTH_JOINING = 16 * 1024


class Exchange:
    task: asyncio.Task[None]

    def __init__(
        self,
        scope: Scope,
        host: HostState,
        connection: ClientConnection,
        keep_alive: bool,
        on_response: Callable[[], None],
    ) -> None:
        self.scope = scope
        self.transport = connection.transport
        self.keep_alive = keep_alive
        self._host = host
        self._connection = connection
        self._on_response = on_response
        self.disconnected = self.response_started = self.response_complete = False
        self.expects_continue = False
        # An app may set this to change the header lines of whatever response is sent.
        self.edit_headers: Callable[[bytes], bytes] | None = None
        self._chunks: list[bytes] = []
        self._more_body = True
        self._unread = 0  # The size of `_chunks`.
        self._has_news = False  # Whether `receive` has something to return.
        self._news: asyncio.Event | None = None  # Made on demand, since most requests arrive whole.
        self._awaits_body = self._chunked = False
        self._bytes_due: int | None = None  # What the response's Content-Length still promises.

    def add_to_body(self, chunk: bytes) -> None:
        self._chunks.append(chunk)
        self._unread += len(chunk)
        if self._unread > _READ_AHEAD:
            self._connection.pause_reading()
        self._has_news = True
        if self._news:
            self._news.set()

    def end_body(self) -> None:
        self._more_body, self._has_news = False, True
        if self._news:
            self._news.set()

    def connection_lost(self) -> None:
        self.disconnected |= not self.response_complete
        if self._news:
            self._news.set()

    async def run_app(self) -> None:
        try:
            await self._host.app(self.scope, self.receive, self.send)
        except BaseException as error:
            # An app may ask to be cancelled when its client leaves.
            if not (self.disconnected and isinstance(error, asyncio.CancelledError)):
                log.exception("Exception in ASGI application\n")
        else:
            if not (self.response_started or self.disconnected):
                log.error("The ASGI app returned without starting a response.")
        # Done here, because a done callback would cost the loop another step for every call.
        self._host.tasks.discard(self.task)
        self._chunks.clear()
        # After a whole response, the connection may already be serving someone else.
        if self.response_complete or self.disconnected:
            return
        if self.response_started:
            self._connection.close()  # The only way left to tell the client that it is cut short.
        else:
            self._fail(500, PLAIN_TEXT, b"Internal Server Error")

    def small_body(self, limit: int) -> bytes | None:
        """The request's body, if all of it is here. Use it in place of `receive`."""
        if self._more_body or self.disconnected or self._connection.read_paused:
            return None
        if self._unread > limit or self._unread > _WORTH_JOINING:
            return None
        return b"".join(self._chunks)

    async def receive(self) -> Message:
        if self.expects_continue and not (self.response_started or self.transport.is_closing()):
            self.expects_continue = False
            self.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        if not (self._has_news or self.disconnected or self.response_complete):
            await self._wait_for_client()
        if self.disconnected or self.response_complete:
            return {"type": "http.disconnect"}
        body = b"".join(self._chunks)
        self._chunks.clear()
        self._unread, self._has_news = 0, False
        if self._connection.read_paused:
            self._connection.resume_reading()
        return {"type": "http.request", "body": body, "more_body": self._more_body}

    async def _wait_for_client(self) -> None:
        self._connection.resume_reading()
        self._news = self._news or asyncio.Event()
        self._news.clear()
        if self._more_body and (timeout := self._host.client_timeout) < math.inf:
            self._awaits_body = True
            due = self._connection.loop.time() + timeout
            self._connection.alarm.set(due, self._refuse_silent_body)
        try:
            await self._news.wait()
        finally:
            self._awaits_body = False

    def _refuse_silent_body(self) -> None:
        """Answer 408, and let the app see a client that left.

        An app that has begun its response is spared: it may be listening only for a disconnect.
        """
        if self._awaits_body and not (self.response_started or self.transport.is_closing()):
            self.disconnected = True
            self._fail(408, b"application/json", silent_body(self._host.client_timeout).to_json())

    def _fail(self, status: int, content_type: bytes, body: bytes) -> None:
        head = error_head(self._host, status, content_type, len(body))
        self.transport.write(head if self.scope["method"] == "HEAD" else head + body)
        self.keep_alive = False
        if self.disconnected:
            self._connection.close()
        else:
            self._finish()

    async def send(self, message: Message) -> None:
        if self._connection.write_paused and not self.disconnected:
            await self._connection.writable.wait()
        if self.disconnected:
            return
        kind = message["type"]
        if kind == "http.response.start" and not self.response_started:
            self._send_head(message)
        elif kind == "http.response.body" and self.response_started and not self.response_complete:
            self._send_body(message.get("body", b""), message.get("more_body", False))
        else:
            raise RuntimeError(f"A response is one start and then its body. {kind} is out of turn.")

    def send_now(self, part: bytes) -> bool:
        """Send a part of a body that goes on, unless `send` would have to wait or to drop it."""
        if self._connection.write_paused or self.disconnected or self.transport.is_closing():
            return False
        if self._chunked and part:
            self.transport.write(b"%x\r\n%b\r\n" % (len(part), part))
        else:
            self._send_body(part, more=True)
        return True

    def _send_head(self, message: Message) -> None:
        self.response_started = True
        status, says_close = message["status"], False
        lines = [STATUS_LINES[status], self._host.date_line()]
        for name, value in message.get("headers", ()):
            check_header(name, value)
            name = name.lower()
            if name == b"content-length" and self._bytes_due is None:
                self._bytes_due = int(value)
            elif name == b"transfer-encoding" and value.lower() == b"chunked":
                self._chunked = True
            elif name == b"connection" and b"close" in map(bytes.strip, value.lower().split(b",")):
                self.keep_alive, says_close = False, True
            lines += (name, b": ", value, b"\r\n")
        if not (self.keep_alive or says_close):
            lines.append(b"connection: close\r\n")
        if self.scope["method"] == "HEAD":
            self._bytes_due, self._chunked = None, False
        elif self._chunked:
            self._bytes_due = None
        elif self._bytes_due is None and status in (204, 304):
            self._bytes_due = 0
        # HTTP/1.0 has no chunks: there, a body of unknown length ends with its connection.
        elif self._bytes_due is None and self.scope["http_version"] != "1.0":
            self._chunked = True
            lines.append(b"transfer-encoding: chunked\r\n")
        if self.edit_headers:
            lines[1:] = [self.edit_headers(b"".join(lines[1:]))]
        lines.append(b"\r\n")
        self.transport.write(b"".join(lines))

    def _send_body(self, body: bytes, more: bool) -> None:
        if self._bytes_due is not None:
            if len(body) > self._bytes_due:
                raise RuntimeError("The response's body is longer than its Content-Length.")
            self._bytes_due -= len(body)
        elif self._chunked:
            chunk = b"%x\r\n%b\r\n" % (len(body), body) if body else b""
            body = chunk if more else chunk + b"0\r\n\r\n"
        if self.scope["method"] != "HEAD":
            self.transport.write(body)
        if not more:
            if self._bytes_due:
                raise RuntimeError("The response's body is shorter than its Content-Length.")
            self._finish()

    def reply_json(self, body: bytes, lines: bytes = b"") -> Awaitable[None]:
        """Answer a POST with a whole 200 response, in one write. Header `lines` go unchecked."""
        return self.reply_whole(200, b"content-type: application/json\r\n" + lines, body)

    async def reply_whole(self, status: int, lines: bytes, body: bytes) -> None:
        """The same for any status that has a body, and any method but HEAD."""
        if self._connection.write_paused and not self.disconnected:
            await self._connection.writable.wait()
        if self.disconnected:
            return
        if self._host.date_header:
            lines += self._host.date_line()
        if not self.keep_alive:
            lines += b"connection: close\r\n"
        if self.edit_headers:
            lines = self.edit_headers(lines)
        head = b"%s%scontent-length: %d\r\n\r\n" % (STATUS_LINES[status], lines, len(body))
        if len(body) < _WORTH_JOINING:
            self.transport.write(head + body)
        else:
            self.transport.writelines((head, body))
        self._finish()

    def _finish(self) -> None:
        self.response_started = self.response_complete = True
        if self._news:
            self._news.set()
        if not self.keep_alive:
            self.transport.close()
        self._on_response()

    def abort(self) -> None:
        """Drop the connection, with the response unsent or unfinished."""
        self.disconnected = True
        self.transport.abort()


def exchange_of(receive: Receive) -> Exchange:
    """The exchange that an app is serving. Only for an app with no middleware before it."""
    return receive.__self__  # type: ignore[attr-defined, no-any-return]
