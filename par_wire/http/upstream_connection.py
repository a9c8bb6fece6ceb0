"""A proxy's connection to an upstream server: a request goes out, httptools parses the reply."""

import asyncio
import contextlib
import fcntl
import os
import socket
import sys
import termios
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from typing import cast

import httptools

from par_wire.alarms import Alarm
from par_wire.http.messages import Headers

# Up to this size a request is one write that the server reads whole or not at all.
_ATOMIC_WRITE = 32 * 1024
_READ_AHEAD = 256 * 1024
_LONGEST_HEAD = 256 * 1024


class NotSent(Exception):
    """The server never read the request, so it is safe to send again."""


class Broken(Exception):
    """The connection failed after a handler may have begun."""


@dataclass(slots=True)
class UpstreamRequest:
    """A request as bytes for the wire: `first` is its head and the start of its body."""

    first: bytes
    rest: AsyncIterator[bytes] | None = None
    expects_body: bool = True
    sent_on: "UpstreamConnection | None" = None


class UpstreamConnection(asyncio.Protocol):
    """One connection, and the reply now arriving on it. Its user must `release` it."""

    def __init__(self, keep: Callable[["UpstreamConnection"], None]) -> None:
        self._keep = keep
        self._loop = asyncio.get_running_loop()
        self._writable = asyncio.Event()
        self._writable.set()
        self._waiter: asyncio.Future[None] | None = None
        self._upload: asyncio.Task[None] | None = None
        self._failure: BaseException | None = None
        self._reusable = False
        self._expects_body = True
        self._atomic = False
        self._sent_over_tcp = 0  # The size of a request that was written whole.
        self._unread = False
        self._released_at = 0.0
        self._paused = False
        self._silence = 0.0
        self._alarm = Alarm(self._loop)
        self._received = 0
        self._chunks: list[bytes] = []
        self._pass_on: Callable[[bytes], bool] | None = None
        self.on_body = self._chunks.append  # So that the parser runs no Python for each chunk.
        self._parser = httptools.HttpResponseParser(self)
        self.status = 0
        self.headers: Headers = []
        self.complete = True
        self.used_lately = True

    def begin(self, request: UpstreamRequest, local: bool, silence: float) -> None:
        """Send a request. `local` says that this is a Unix socket.

        A wait for the reply times out once nothing has moved for `silence` seconds.
        """
        self.status, self.headers, self.complete = 0, [], False
        self._received, self._reusable = 0, False
        self._expects_body, self._atomic, self._silence = request.expects_body, False, silence
        self._sent_over_tcp, request.sent_on = 0, self
        # Written at once, not queued, so that a server that has gone shows as EPIPE. With TLS,
        # only the transport may write: the socket itself would carry the request unencrypted.
        try:
            written = 0 if self._is_encrypted else os.write(self._fd, request.first)
        except OSError:
            raise NotSent from None
        if written == len(request.first) and request.rest is None:
            if local:
                self._atomic = written <= _ATOMIC_WRITE
            else:
                self._sent_over_tcp = written
            return
        self.transport.write(memoryview(request.first)[written:])
        if request.rest is not None:
            self._upload = self._loop.create_task(self._send_rest(request.rest))

    def expect_reply(self, silence: float) -> None:
        """In place of `begin`, where another process has sent the request."""
        self.complete, self._silence = False, silence

    def waiting_descriptor(self) -> int | None:
        """Its socket, if the whole request has been sent and nothing has come back."""
        sending = (
            self._upload and not self._upload.done()
        ) or self.transport.get_write_buffer_size()
        answered = self.status or self._received or self._failure or self.transport.is_closing()
        return None if sending or answered else int(self._fd)

    async def read(self, pass_on: Callable[[bytes], bool] | None = None) -> bytes:
        """Wait for the body's next bytes. If `complete` is true afterwards, they are its last.

        Meanwhile `pass_on` is offered each part but the last, as it arrives. A part that it takes
        is not returned, and wakes no task.
        """
        self._pass_on = pass_on
        try:
            while not self._chunks and not self.complete:
                await self.wait()
        finally:
            self._pass_on = None
        return self.take()

    def take(self) -> bytes:
        """Return the part of the body that has arrived and not yet been taken, without waiting."""
        data = b"".join(self._chunks)
        self._chunks.clear()
        self._received = 0
        if self._paused:
            self._paused = False
            if not self.transport.is_closing():
                self.transport.resume_reading()
        return data

    async def read_all(self, limit: int) -> bytes:
        parts, size = [], 0
        while True:
            parts.append(await self.read())
            size += len(parts[-1])
            if size > limit:
                raise OverflowError
            if self.complete:
                return b"".join(parts)

    async def wait(self) -> None:
        if self._failure is not None:
            raise self._failure
        self._waiter = self._loop.create_future()
        self._alarm.set(self._loop.time() + self._silence, self._time_out)
        try:
            await self._waiter
        finally:
            self._waiter = None
            self._alarm.clear()

    def release(self) -> None:
        """Return the connection to its pool if it can take another request, or else drop it."""
        uploading = self._upload is not None and self._upload.cancel()
        self._upload = None
        # A server may answer before it has the whole request.
        unsent = uploading or self._failure or self.transport.get_write_buffer_size()
        unread = self._chunks or self._waiter  # The reader may be a task that was just cancelled.
        if self._reusable and not (unsent or unread or self.transport.is_closing()):
            self._released_at = self._loop.time()
            self._keep(self)
        else:
            self.transport.abort()  # This is also how the server learns that the caller left.

    def rested(self, seconds: float) -> bool:
        """Whether it has been in its pool for longer than this."""
        return self._loop.time() - self._released_at > seconds

    def acknowledge(self) -> None:
        """Acknowledge the head at once. Without TCP_NODELAY, a server holds the body for that."""
        if sys.platform == "linux" and not self.transport.is_closing():
            with contextlib.suppress(OSError):
                own = self.transport.get_extra_info("socket")
                own.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)

    async def _send_rest(self, rest: AsyncIterator[bytes]) -> None:
        try:
            async for data in rest:
                if self.transport.is_closing():
                    return
                self.transport.write(data)
                if self._waiter is not None:
                    self._alarm.set(self._loop.time() + self._silence, self._time_out)
                await self._writable.wait()
        except Exception as error:
            self._fail(error)

    def _time_out(self) -> None:
        uploading = self._upload is not None and not self._upload.done()
        if uploading and self._writable.is_set() and not self.status:
            # We are waiting for our own client's body, and that wait has its own timeout.
            self._alarm.set(self._loop.time() + self._silence, self._time_out)
        else:
            self._fail(TimeoutError())

    def _wake(self) -> None:
        if self._waiter is not None and not self._waiter.done():
            self._waiter.set_result(None)

    def _fail(self, failure: BaseException) -> None:
        self._failure = self._failure or failure
        self._wake()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self._fd = transport.get_extra_info("socket").fileno()
        self._is_encrypted = transport.get_extra_info("ssl_object") is not None

    def eof_received(self) -> None:
        """A TCP server's FIN acknowledges all that it had got. So one that acknowledges none of
        the request was sent before the request arrived. A reset proves nothing of the kind."""
        if self._sent_over_tcp and not (self.status or self._received):
            with contextlib.suppress(OSError):
                waiting = fcntl.ioctl(self._fd, termios.TIOCOUTQ, bytes(4))
                self._unread = int.from_bytes(waiting, sys.byteorder) >= self._sent_over_tcp

    def connection_lost(self, exc: Exception | None) -> None:
        if self.status and exc is None and not _is_framed(self.headers):
            self.complete = True
        # A Unix socket that closes with data unread resets its peer; otherwise it ends cleanly.
        unread = self._unread or (self._atomic and isinstance(exc, ConnectionResetError))
        self._fail(NotSent() if unread and not self.status and not self._received else Broken())
        self._writable.set()
        self._alarm.close()

    def data_received(self, data: bytes) -> None:
        self._received += len(data)
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            self.transport.abort()
            return
        if self._received > _LONGEST_HEAD and not (self._chunks or self.complete):
            self.transport.abort()  # Headers or trailers without end.
            return
        if not self.status or (self._pass_on and self._offer(self._pass_on)):
            return
        if self._chunks and self._received > _READ_AHEAD and not self._paused:
            self._paused = True
            self.transport.pause_reading()
        self._wake()

    def _offer(self, pass_on: Callable[[bytes], bool]) -> bool:
        """Not once the reader has been woken or cancelled: a revoked caller gets nothing more."""
        if self.complete or not self._chunks or self._waiter is None or self._waiter.done():
            return False
        if not pass_on(b"".join(self._chunks)):
            return False
        self._chunks.clear()
        self._received = 0
        self._alarm.set(self._loop.time() + self._silence, self._time_out)
        return True

    def pause_writing(self) -> None:
        self._writable.clear()

    def resume_writing(self) -> None:
        self._writable.set()

    def on_message_begin(self) -> None:
        if self.complete:
            raise Broken  # A reply to no request would be taken for the next caller's.

    def on_header(self, name: bytes, value: bytes) -> None:
        if not self.status:  # Trailers come here too.
            self.headers.append((name.lower(), value))

    def on_headers_complete(self) -> None:
        if (status := self._parser.get_status_code()) < 200:
            self.headers.clear()
            return
        if status > 599:
            raise Broken
        self.status = status
        self.complete = not self._expects_body

    def on_message_complete(self) -> None:
        if self.status:
            self.complete = True
            self._reusable = self._parser.should_keep_alive()


def _is_framed(headers: Headers) -> bool:
    return any(name in (b"content-length", b"transfer-encoding") for name, _ in headers)
