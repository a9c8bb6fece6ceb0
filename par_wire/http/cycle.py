"""One request and its reply: uvicorn's, with fewer copies and a way to answer in one write."""

import asyncio
import logging
import math
from collections.abc import Callable
from functools import cached_property
from typing import Any

from starlette.types import Receive
from uvicorn.protocols.http.flow_control import FlowControl
from uvicorn.protocols.http.httptools_impl import RequestResponseCycle

from par_wire.alarms import Alarm
from par_wire.errors import silent_body
from par_wire.http.messages import Headers

_READ_AHEAD = 256 * 1024
# Past this, copying the body behind its head costs more than a gathered write.
_WORTH_JOINING = 16 * 1024
_JSON_HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: %d\r\n%s\r\n"
_TIMEOUT_HEAD = (
    b"HTTP/1.1 408 Request Timeout\r\ncontent-type: application/json\r\n"
    b"content-length: %d\r\nconnection: close\r\n\r\n"
)


class Cycle(RequestResponseCycle):
    logger = logging.getLogger("uvicorn.error")
    access_log = False
    chunked_encoding = None
    expected_content_length = 0
    task: asyncio.Task[None]
    _awaits_body = False

    def __init__(
        self,
        scope: Any,
        transport: asyncio.Transport,
        flow: FlowControl,
        default_headers: Headers,
        expects_continue: bool,
        keep_alive: bool,
        on_response: Callable[[], None],
        alarm: Alarm,
        client_timeout: float,
    ) -> None:
        self.scope = scope
        self.transport = transport
        self.flow = flow
        self.default_headers = default_headers
        self.waiting_for_100_continue = expects_continue
        self.keep_alive = keep_alive
        self.on_response = on_response
        self._alarm = alarm
        self._client_timeout = client_timeout
        self.disconnected = self.response_started = self.response_complete = False
        self.more_body = True
        self._chunks: list[bytes] = []
        self._unread = 0
        self._has_news = self._awaited = False

    @cached_property
    def message_event(self) -> asyncio.Event:  # type: ignore[override]
        """Most requests arrive whole, and never need one."""
        return asyncio.Event()

    def add_to_body(self, chunk: bytes) -> None:
        self._chunks.append(chunk)
        self._unread += len(chunk)
        if self._unread > _READ_AHEAD:
            self.flow.pause_reading()
        self._has_news = True
        if self._awaited:
            self.message_event.set()

    def end_body(self) -> None:
        self.more_body = False
        self._has_news = True
        if self._awaited:
            self.message_event.set()

    async def serve(self, app: Any, running: set[asyncio.Task[None]]) -> None:
        """Leaves `running` by itself, since a done callback would cost the loop another step."""
        try:
            await app(self.scope, self.receive, self.send)
        except BaseException as error:
            # An app may ask to be cancelled when its client leaves.
            if not (self.disconnected and isinstance(error, asyncio.CancelledError)):
                self.logger.exception("Exception in ASGI application\n")
        else:
            if not (self.response_started or self.disconnected):
                self.logger.error("The ASGI app returned without starting a response.")
        running.discard(self.task)
        self._chunks.clear()
        # After a whole reply, the connection may already be serving someone else.
        if self.response_complete or self.disconnected:
            return
        if self.response_started:
            self.transport.close()  # How a relay passes a broken reply on.
            self.on_response()
        else:
            await self.send_500_response()

    async def receive(self) -> Any:
        if self.waiting_for_100_continue and not self.transport.is_closing():
            self.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
            self.waiting_for_100_continue = False
        if not (self._has_news or self.disconnected or self.response_complete):
            self.flow.resume_reading()
            self._awaited = True
            self.message_event.clear()
            if self.more_body and self._client_timeout < math.inf:
                self._awaits_body = True
                due = asyncio.get_running_loop().time() + self._client_timeout
                self._alarm.set(due, self._refuse_silent_body)
            try:
                await self.message_event.wait()
            finally:
                self._awaits_body = False
        if self.disconnected or self.response_complete:
            return {"type": "http.disconnect"}
        body = b"".join(self._chunks)
        self._chunks.clear()
        self._unread, self._has_news = 0, False
        if self.flow.read_paused:
            self.flow.resume_reading()
        return {"type": "http.request", "body": body, "more_body": self.more_body}

    def _refuse_silent_body(self) -> None:
        """The app sees a client that left. One that has begun its reply may not want the body."""
        if self._awaits_body and not (self.response_started or self.transport.is_closing()):
            body = silent_body(self._client_timeout).to_json()
            self.transport.write(_TIMEOUT_HEAD % len(body) + body)
            self.disconnected = True
            self.transport.close()
            self.on_response()

    async def reply_json(self, body: bytes, lines: bytes = b"") -> None:
        """A whole 200 reply to a POST. `lines` are further headers, which nothing checks."""
        if self.flow.write_paused and not self.disconnected:
            await self.flow.drain()
        if self.disconnected:
            return
        for header in self.default_headers:
            lines += b"%s: %s\r\n" % header
        if not self.keep_alive:
            lines += b"connection: close\r\n"
        head = _JSON_HEAD % (len(body), lines)
        self.response_started = self.response_complete = True
        if len(body) < _WORTH_JOINING:
            self.transport.write(head + body)
        else:
            self.transport.writelines((head, body))
        if self._awaited:
            self.message_event.set()
        if not self.keep_alive:
            self.transport.close()
        self.on_response()

    def abort(self) -> None:
        """Drop the connection, with the reply unsent or unfinished."""
        self.disconnected = True
        self.transport.abort()

    def send_without_chunks(self) -> None:
        """HTTP/1.0 has none: a reply of unknown length ends where its connection does."""
        send, has_length = self.send, False

        async def send_plain(message: Any) -> None:
            nonlocal has_length
            if message["type"] == "http.response.start":
                names = (name for name, _ in message.get("headers", ()))
                has_length = b"content-length" in names
                self.chunked_encoding = None if has_length else False
            elif not has_length:
                self.expected_content_length = len(message.get("body", b""))
            await send(message)

        self.send = send_plain  # type: ignore[method-assign]


def cycle_of(receive: Receive) -> Cycle:
    """For an app that an `HttpHost` calls with nothing in between."""
    return receive.__self__  # type: ignore[attr-defined, no-any-return]
