"""A small HTTP/1.1 client for a proxy, with a pool of connections."""

import asyncio
from contextvars import Context

from par_wire.http.upstream_connection import NotSent, UpstreamConnection, UpstreamRequest

_IDLE_CONNECTIONS = 128
_SHRINK_AFTER = 1.5


class Upstream:
    """A server at a Unix socket's path, or at a loopback port.

    Only a Unix socket tells at the first write that its server has gone, and whether a small
    request was read before it closed. So connections are reused only there.
    """

    def __init__(self, address: str | int) -> None:
        self.address = address
        self._local = self._pooled = isinstance(address, str)
        self._idle: list[UpstreamConnection] = []
        self._shrinking: asyncio.TimerHandle | None = None

    async def send(self, request: UpstreamRequest, silence: float) -> UpstreamConnection:
        """Returns once the reply's head is in. Raises NotSent, Broken or TimeoutError."""
        while True:
            reused = bool(self._idle)
            connection = self._idle.pop() if reused else await self._connect()
            try:
                if connection.transport.is_closing():
                    raise NotSent
                connection.begin(request, self._local, silence)
                while not connection.status:
                    await connection.wait()
                return connection
            except BaseException as error:
                connection.transport.abort()
                connection.release()
                if not (reused and isinstance(error, NotSent)):
                    raise

    def _keep(self, connection: UpstreamConnection) -> None:
        if self._pooled and len(self._idle) < _IDLE_CONNECTIONS:
            self._idle.append(connection)
            connection.used_lately = True
            if self._shrinking is None and len(self._idle) > 1:
                self._shrink_later()
        else:
            connection.transport.close()

    def close(self) -> None:
        self._pooled = False
        while self._idle:
            self._idle.pop().transport.close()

    def _shrink_later(self) -> None:
        loop = asyncio.get_running_loop()
        self._shrinking = loop.call_later(_SHRINK_AFTER, self._shrink, context=Context())

    def _shrink(self) -> None:
        """Close unused connections but one, so that no pool keeps the descriptors of its peak."""
        self._shrinking = None
        while len(self._idle) > 1 and not self._idle[0].used_lately:
            self._idle.pop(0).transport.close()
        for connection in self._idle:
            connection.used_lately = False
        if len(self._idle) > 1:
            self._shrink_later()

    async def _connect(self) -> UpstreamConnection:
        loop, connection = asyncio.get_running_loop(), UpstreamConnection(self._keep)
        try:
            if isinstance(self.address, str):
                await loop.create_unix_connection(lambda: connection, self.address)
            else:
                await loop.create_connection(lambda: connection, "127.0.0.1", self.address)
        except OSError as error:
            raise NotSent from error
        return connection
