"""A proxy's connection to an upstream server: it sends a request, and is used again."""

import asyncio
import contextlib
import fcntl
import os
import socket
import sys
import termios
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass

from par_wire.http.messages import Headers
from par_wire.http.upstream_reply import UpstreamReply

# Up to this size a request is one write that the server reads whole or not at all.
_ATOMIC_WRITE = 32 * 1024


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


class UpstreamConnection(UpstreamReply):
    """One connection, and the reply now arriving on it. Its user must `release` it."""

    def __init__(self, keep: Callable[["UpstreamConnection"], None]) -> None:
        super().__init__()
        self._keep = keep
        self._writable = asyncio.Event()
        self._writable.set()
        self._upload: asyncio.Task[None] | None = None
        self._atomic = False
        self._sent_over_tcp = 0  # The size of a request that was written whole.
        self._unread = False
        self._released_at = 0.0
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
        answered = self.status or self._received or self._failure or self.transport.is_closing()
        return None if self._is_sending() or answered else int(self._fd)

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

    def _is_sending(self) -> bool:
        uploading = self._upload is not None and not self._upload.done()
        return uploading or self.transport.get_write_buffer_size() > 0

    def _may_pause(self) -> bool:
        """A server may answer early and close. A write then fails, and what is unread is lost."""
        return not self._is_sending()

    def _time_out(self) -> None:
        uploading = self._upload is not None and not self._upload.done()
        if uploading and self._writable.is_set() and not self.status:
            # We are waiting for our own client's body, and that wait has its own timeout.
            self._alarm.set(self._loop.time() + self._silence, self._time_out)
        else:
            super()._time_out()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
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

    def pause_writing(self) -> None:
        self._writable.clear()

    def resume_writing(self) -> None:
        self._writable.set()


def _is_framed(headers: Headers) -> bool:
    return any(name in (b"content-length", b"transfer-encoding") for name, _ in headers)
