"""Serves an ASGI app with uvicorn's protocols, on the running loop and with no periodic tick."""

import asyncio
import contextlib
import logging
import os
import socket
import ssl
import time
from collections.abc import Sequence
from email.utils import formatdate
from typing import Any

from starlette.types import ASGIApp
from uvicorn.lifespan.on import LifespanOn
from uvicorn.server import ServerState

from par_wire.heap import keep_room_for_bodies
from par_wire.http.config import CLIENT_TIMEOUT, HostConfig
from par_wire.http.connection import Connection
from par_wire.http.websocket_connection import WebSocketConnection

# With no lifespan, the scope's state has the limit on a WebSocket message under this key.
MAX_MESSAGE = "par.max_message"
BACKLOG = 4096


class StartupFailed(Exception):
    """The app's lifespan raised. uvicorn has logged the traceback."""


class _State(ServerState):
    """Makes the Date header on demand; uvicorn wakes ten times a second for it."""

    _second = 0
    _headers: list[tuple[bytes, bytes]]

    @property
    def default_headers(self) -> list[tuple[bytes, bytes]]:
        if (second := int(time.time())) != self._second:
            self._second = second
            self._headers = [(b"date", formatdate(second, usegmt=True).encode())]
        return self._headers

    @default_headers.setter
    def default_headers(self, headers: list[tuple[bytes, bytes]]) -> None:
        self._headers = headers


class HttpHost:
    def __init__(
        self,
        app: ASGIApp,
        *,
        keep_alive: int = 75,
        client_timeout: float = CLIENT_TIMEOUT,
        max_message: int = 16 * 2**20,
        date_header: bool = True,
        lifespan: bool = True,
    ) -> None:
        self._config = HostConfig(
            app,
            interface="asgi3",
            http=Connection,
            ws=WebSocketConnection,
            ws_max_size=max_message,
            # A handler may hold the loop for its whole timeout, and would then miss a ping.
            ws_ping_timeout=None,
            log_config=None,
            access_log=False,
            proxy_headers=False,
            timeout_keep_alive=keep_alive,
        )
        self._config.client_timeout = client_timeout
        logging.getLogger("uvicorn.error").setLevel(logging.WARNING)
        self._state = _State() if date_header else ServerState()
        self._lifespan = LifespanOn(self._config) if lifespan else None
        self._servers: list[asyncio.Server] = []

    async def start(
        self, listeners: Sequence[socket.socket], tls: ssl.SSLContext | None = None
    ) -> None:
        app_state: dict[str, Any] = {MAX_MESSAGE: self._config.ws_max_size}
        if self._lifespan is not None:
            await self._lifespan.startup()
            if self._lifespan.should_exit:
                raise StartupFailed
            app_state = self._lifespan.state
            if listeners:
                os.register_at_fork(after_in_child=self._let_go_of_connections)
        keep_room_for_bodies()
        loop = asyncio.get_running_loop()

        def protocol() -> Connection:
            return Connection(self._config, self._state, app_state, loop)

        for listener in listeners:
            server = await loop.create_server(protocol, sock=listener, ssl=tls, backlog=BACKLOG)
            self._servers.append(server)

    def _let_go_of_connections(self) -> None:
        """While an app's forked child held one, its other end would not see it close."""
        with open(os.devnull, "rb") as nothing:
            while self._state.connections:
                if end := self._state.connections.pop().transport.get_extra_info("socket"):
                    with contextlib.suppress(OSError):
                        os.dup2(nothing.fileno(), end.fileno(), inheritable=False)

    def stop_accepting(self) -> None:
        """Close the listeners and the idle connections. Busy ones close after their reply.

        WebSockets are calls in flight, and stay open until `close`.
        """
        for server in self._servers:
            server.close()
        for connection in list(self._state.connections):
            if isinstance(connection, Connection):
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
