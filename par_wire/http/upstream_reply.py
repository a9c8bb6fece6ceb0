"""The reading half of a connection to an upstream server: httptools parses each reply."""

import asyncio
from collections.abc import Callable
from typing import cast

import httptools

from par_wire.alarms import Alarm
from par_wire.http.messages import Headers

_READ_AHEAD = 256 * 1024
_LONGEST_HEAD = 256 * 1024
# When small parts come closer together than this, reading pauses for as long, and one read and one
# write then carry many. A slower stream, and the first part of any, is passed on at once.
_GATHER_FOR = 0.001
_WORTH_GATHERING = 4096


class UpstreamReply(asyncio.Protocol):
    """The reply now arriving. A wait for it times out after `_silence` seconds with no news."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._waiter: asyncio.Future[None] | None = None
        self._failure: BaseException | None = None
        self._reusable = False
        self._expects_body = True
        self._paused = False
        self._silence = 0.0
        self._alarm = Alarm(self._loop)
        self._received = 0
        self._chunks: list[bytes] = []
        self._pass_on: Callable[[bytes], bool] | None = None
        self._passed_at = 0.0
        self.on_body = self._chunks.append  # So that the parser runs no Python for each chunk.
        self._parser = httptools.HttpResponseParser(self)
        self.status = 0
        self.headers: Headers = []
        self.complete = True

    async def read(self, pass_on: Callable[[bytes], bool] | None = None) -> bytes:
        """Wait for the body's next bytes. If `complete` is true afterwards, they are its last.

        Meanwhile `pass_on` is offered each part but the last, as it arrives. A part that it takes
        is not returned, and wakes no task.
        """
        self._pass_on, self._passed_at = pass_on, 0.0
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
            self._read_on()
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

    def _time_out(self) -> None:
        self._fail(TimeoutError())

    def _wake(self) -> None:
        if self._waiter is not None and not self._waiter.done():
            self._waiter.set_result(None)

    def _fail(self, failure: BaseException) -> None:
        self._failure = self._failure or failure
        self._wake()

    def _may_pause(self) -> bool:
        return True

    def _pause(self) -> None:
        self._paused = True
        self.transport.pause_reading()

    def _read_on(self) -> None:
        if self._paused and not self._chunks:
            self._paused = False
            if not self.transport.is_closing():
                self.transport.resume_reading()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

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
        if self._received > _READ_AHEAD and self._chunks and not self._paused:
            self._pause()
        self._wake()

    def _offer(self, pass_on: Callable[[bytes], bool]) -> bool:
        """Not once the reader has been woken or cancelled: a revoked caller gets nothing more."""
        if self.complete or not self._chunks or self._waiter is None or self._waiter.done():
            return False
        if not pass_on(part := b"".join(self._chunks)):
            return False
        self._chunks.clear()
        self._received = 0
        now = self._loop.time()
        self._alarm.set(now + self._silence, self._time_out)
        if (
            now - self._passed_at < _GATHER_FOR
            and len(part) < _WORTH_GATHERING
            and self._may_pause()
        ):
            self._pause()
            self._loop.call_later(_GATHER_FOR, self._read_on)
        self._passed_at = now
        return True

    # httptools calls the `on_` methods from within `feed_data`. If one raises, the connection ends.

    def on_message_begin(self) -> None:
        if self.complete:
            raise ValueError("A reply to no request would be taken for the next caller's.")

    def on_header(self, name: bytes, value: bytes) -> None:
        if not self.status:  # Trailers come here too.
            self.headers.append((name.lower(), value))

    def on_headers_complete(self) -> None:
        if (status := self._parser.get_status_code()) < 200:
            self.headers.clear()
            return
        if status > 599:
            raise ValueError("HTTP has no such status.")
        self.status = status
        self.complete = not self._expects_body

    def on_message_complete(self) -> None:
        if self.status:
            self.complete = True
            self._reusable = self._parser.should_keep_alive()
