"""Flow control for a client's connection, whether it speaks HTTP or WebSocket."""

import asyncio
from abc import ABC, abstractmethod
from typing import Any, cast

from par_wire.alarms import Alarm
from par_wire.http.unread import UnreadWatch


class ClientConnection(asyncio.Protocol, ABC):
    """Is a member of `connections` while it is open."""

    def __init__(self, connections: set["ClientConnection"], client_timeout: float) -> None:
        self._connections = connections
        self._client_timeout = client_timeout
        self.loop = asyncio.get_running_loop()
        self.alarm = Alarm(self.loop)  # For the timeout of whatever the connection now waits for.
        self.read_paused = self.write_paused = False
        self.writable = asyncio.Event()
        self.writable.set()
        # The task that runs the app, which is the one to wait if the client reads slowly.
        self._task: asyncio.Task[Any] | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self._unread = UnreadWatch(self.transport, self._client_timeout)
        self._connections.add(self)

    def connection_lost(self, exc: Exception | None) -> None:
        self._connections.discard(self)
        self._unread.stop()
        self.alarm.close()
        self._task = None
        self.writable.set()  # A sender that is waiting must find out.

    def pause_writing(self) -> None:
        self.write_paused = True
        self.writable.clear()
        self._unread.start(self._task)

    def resume_writing(self) -> None:
        self.write_paused = False
        self.writable.set()
        self._unread.resumed()

    def pause_reading(self) -> None:
        if not self.read_paused:
            self.read_paused = True
            self.transport.pause_reading()

    def resume_reading(self) -> None:
        if self.read_paused:
            self.read_paused = False
            self.transport.resume_reading()

    def close(self) -> None:
        """Close once the client has read what was written, or has stopped reading it."""
        self._unread.close_when_read()

    @abstractmethod
    def shutdown(self) -> None:
        """End the connection in good order, because the host is stopping."""
