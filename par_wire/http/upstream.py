"""A small HTTP/1.1 client for a proxy, with a pool of connections."""

import asyncio
import socket
from collections.abc import Awaitable, Callable
from contextvars import Context

from par_wire.http.upstream_connection import NotSent, UpstreamConnection, UpstreamRequest

_IDLE_CONNECTIONS = 128
_SHRINK_AFTER = 1.5
# Servers close a TCP connection that has been idle for as little as one or two seconds.
_LONGEST_TCP_REST = 0.5

# A Unix socket's path, a loopback port, or a function that connects a TCP socket.
Address = str | int | Callable[[], Awaitable[socket.socket]]


class Upstream:
    """One server. A request is sent again only if it is certain that the server never read it.

    A Unix socket tells that in every case. TCP can't for a request that arrives just as the server
    closes an idle connection, so there a connection is reused only well before a server would.
    """

    longest_rest = _LONGEST_TCP_REST
    shrink_after = _SHRINK_AFTER

    def __init__(self, address: Address, *, reuse: bool = True) -> None:
        self.address = address
        self._local = isinstance(address, str)
        self._pooled = reuse
        self._fewest = 1 if self._local else 0  # How many connections stay open while unused.
        self._idle: list[UpstreamConnection] = []
        self._shrinking: asyncio.TimerHandle | None = None

    async def send(self, request: UpstreamRequest, silence: float) -> UpstreamConnection:
        """Returns once the reply's head is in. Raises NotSent, Broken or TimeoutError."""
        while True:
            if not self._local and self._idle and self._idle[-1].rested(self.longest_rest):
                self._close_idle()  # The others have rested longer still.
            reused = bool(self._idle)
            if reused:
                connection = self._idle.pop()
            else:  # A server that has stopped accepting leaves a TCP connection waiting.
                async with asyncio.timeout(silence):
                    connection = await self._connect()
            try:
                if connection.transport.is_closing():
                    raise NotSent
                connection.begin(request, self._local, silence)
                while not connection.status:
                    await connection.wait()
                if not (connection.complete or self._local):
                    connection.acknowledge()
                return connection
            except BaseException as error:
                connection.transport.abort()
                connection.release()
                if not (reused and isinstance(error, NotSent)):
                    raise

    async def resume(
        self, request: UpstreamRequest, sent_on: socket.socket, silence: float
    ) -> UpstreamConnection:
        """As `send`, for a request that another process has sent on this Unix socket."""
        connection = UpstreamConnection(self._keep)
        connection.expect_reply(silence)
        await asyncio.get_running_loop().create_unix_connection(lambda: connection, sock=sent_on)
        request.sent_on = connection
        try:
            while not connection.status:
                await connection.wait()
        except BaseException:
            connection.transport.abort()
            raise
        return connection

    async def accepts(self) -> bool:
        """Whether the server takes a connection."""
        try:
            (await self._connect()).transport.close()
        except NotSent:
            return False
        return True

    def _keep(self, connection: UpstreamConnection) -> None:
        if self._pooled and len(self._idle) < _IDLE_CONNECTIONS:
            self._idle.append(connection)
            connection.used_lately = True
            if self._shrinking is None and len(self._idle) > self._fewest:
                self._shrink_later()
        else:
            connection.transport.close()

    def close(self) -> None:
        self._pooled = False
        self._close_idle()

    def _close_idle(self) -> None:
        while self._idle:
            self._idle.pop().transport.close()

    def _shrink_later(self) -> None:
        loop = asyncio.get_running_loop()
        self._shrinking = loop.call_later(self.shrink_after, self._shrink, context=Context())

    def _shrink(self) -> None:
        """Close unused connections, so that no pool keeps the descriptors of its peak."""
        self._shrinking = None
        while len(self._idle) > self._fewest and not self._idle[0].used_lately:
            self._idle.pop(0).transport.close()
        for connection in self._idle:
            connection.used_lately = False
        if len(self._idle) > self._fewest:
            self._shrink_later()

    async def _connect(self) -> UpstreamConnection:
        loop, connection = asyncio.get_running_loop(), UpstreamConnection(self._keep)
        try:
            if isinstance(self.address, str):
                await loop.create_unix_connection(lambda: connection, self.address)
            elif isinstance(self.address, int):
                await loop.create_connection(lambda: connection, "127.0.0.1", self.address)
            else:
                await loop.create_connection(lambda: connection, sock=await self.address())
        except OSError as error:
            raise NotSent from error
        return connection
