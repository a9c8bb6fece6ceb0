"""Notices a client that has stopped reading, and tells it from one that reads slowly."""

import asyncio
import fcntl
import sys
import termios
import time
from contextvars import Context
from typing import Any

from par_wire.stalls import WAITING_SINCE

_CHECK_EVERY = 0.25


class UnreadWatch:
    """Drops a connection whose output has not moved for `patience` seconds.

    It has a timer only while output is held up, so ordinary calls pay nothing.
    """

    def __init__(self, transport: asyncio.Transport, patience: float) -> None:
        self._transport = transport
        self._patience = patience
        self._timer: asyncio.TimerHandle | None = None
        self._writer: asyncio.Task[Any] | None = None
        self._moved_at = 0.0
        self._buffered = self._queued = 0

    def start(self, writer: asyncio.Task[Any] | None = None) -> None:
        """Begin to watch. `writer` is the task that is held up by the client, if one is."""
        self.stop()
        self._writer, self._moved_at = writer, time.monotonic()
        self._check_later()

    def close_when_read(self) -> None:
        """Close, and keep watching: a transport stays open until its output has been read."""
        if not self._transport.is_closing():
            self._transport.close()
        if self._timer is None and self._transport.get_write_buffer_size():
            self.start()

    def stop(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
            WAITING_SINCE.pop(self._writer, None)
        self._timer = self._writer = None

    def resumed(self) -> None:
        """The output has shrunk enough for writing to go on."""
        self.stop()
        if self._transport.is_closing():
            self.start()

    def _check_later(self) -> None:
        loop = asyncio.get_running_loop()
        self._timer = loop.call_later(_CHECK_EVERY, self._check, context=Context())

    def _check(self) -> None:
        buffered, queued = self._transport.get_write_buffer_size(), self._queued_in_kernel()
        if buffered < self._buffered or queued != self._queued:
            self._moved_at = time.monotonic()
        self._buffered, self._queued = buffered, queued
        if time.monotonic() - self._moved_at > self._patience:
            self.stop()
            self._transport.abort()
            return
        if self._writer is not None:
            WAITING_SINCE[self._writer] = self._moved_at
        self._check_later()

    def _queued_in_kernel(self) -> int:
        """The size of the socket's send queue.

        It holds megabytes, so a slow reader moves it long before the transport's buffer moves.
        """
        if (end := self._transport.get_extra_info("socket")) is None:
            return 0
        try:
            count = fcntl.ioctl(end.fileno(), termios.TIOCOUTQ, bytes(4))
        except (OSError, ValueError):  # It has closed, or this is not Linux.
            return 0
        return int.from_bytes(count, sys.byteorder)
