"""PAR's ASGI server, for the public port and for every worker. While idle, it never wakes."""

import asyncio
import contextlib
import os
import socket
import ssl
import time
from collections.abc import Sequence
from functools import partial

from par_wire.heap import keep_room_for_bodies
from par_wire.http.asgi import ASGIApp
from par_wire.http.config import CLIENT_TIMEOUT, HostState
from par_wire.http.connection import HttpConnection
from par_wire.http.lifespan import Lifespan

# With no lifespan, the scope's state has the limit on a WebSocket message under this key.
MAX_MESSAGE = "par.max_message"
BACKLOG = 4096


class HttpHost:
    def __init__(
        self,
        app: ASGIApp,
        *,
        keep_alive: float = 75,
        client_timeout: float = CLIENT_TIMEOUT,
        max_message: int = 16 * 2**20,
        date_header: bool = True,
        lifespan: bool = True,
    ) -> None:
        self._state = HostState(app, keep_alive, client_timeout, max_message, date_header)
        self._lifespan = Lifespan(app, self._state.app_state) if lifespan else None
        self._servers: list[asyncio.Server] = []

    async def start(
        self, listeners: Sequence[socket.socket], tls: ssl.SSLContext | None = None
    ) -> None:
        if self._lifespan is None:
            self._state.app_state[MAX_MESSAGE] = self._state.max_message
        else:
            await self._lifespan.startup()
            if listeners:
                os.register_at_fork(after_in_child=self._close_inherited_connections)
        keep_room_for_bodies()
        loop, protocol = asyncio.get_running_loop(), partial(HttpConnection, self._state)
        for listener in listeners:
            server = await loop.create_server(protocol, sock=listener, ssl=tls, backlog=BACKLOG)
            self._servers.append(server)

    def _close_inherited_connections(self) -> None:
        """Runs in a child that the app forks. A client sees no close while any copy is open."""
        with open(os.devnull, "rb") as nothing:
            while self._state.connections:
                if end := self._state.connections.pop().transport.get_extra_info("socket"):
                    with contextlib.suppress(OSError):
                        os.dup2(nothing.fileno(), end.fileno(), inheritable=False)

    @property
    def in_use(self) -> bool:
        return bool(self._state.connections or self._state.tasks)

    def stop_listening(self) -> None:
        for server in self._servers:
            server.close()

    def close_idle(self, seconds: float) -> None:
        """Close the connections that have waited for a request for this long."""
        due_by = asyncio.get_running_loop().time() - seconds + self._state.keep_alive
        for each in list(self._state.connections):
            if (
                isinstance(each, HttpConnection)
                and each.is_idle()
                and (each.alarm.due or due_by) < due_by
            ):
                each.close()

    def stop_accepting(self) -> None:
        """Close the listeners and the idle connections. Busy ones close after their reply.

        WebSockets are calls in flight, and stay open until `close`.
        """
        self.stop_listening()
        for connection in list(self._state.connections):
            if isinstance(connection, HttpConnection):
                connection.shutdown()

    async def close(self, grace: float = 1.0) -> None:
        self.stop_accepting()
        if self._state.tasks:
            await asyncio.wait(self._state.tasks, timeout=grace)
        for connection in list(self._state.connections):
            if not connection.transport.is_closing():
                connection.shutdown()
        deadline = time.monotonic() + grace
        while self._state.connections and time.monotonic() < deadline:
            await asyncio.sleep(0.005)  # Last replies are still being written out.
        for connection in list(self._state.connections):
            connection.transport.abort()
        if self._lifespan is not None:
            await self._lifespan.shutdown()


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    return socket.create_server(
        (host, port), family=family, backlog=BACKLOG, dualstack_ipv6=host == "::"
    )
