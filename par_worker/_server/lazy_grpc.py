"""A worker's gRPC server, which is made at the first connection to it.

gRPC's threads wake several times a second, even with nothing to do, and most workers are only ever
called over HTTP. The sockets listen from the start, so early connections wait in their queues.
"""

import asyncio
import contextlib
import logging
import os
import socket
from collections.abc import Callable, Iterable
from functools import cached_property
from operator import methodcaller
from typing import Any

import grpc

from par_wire.http.host import BACKLOG, listen
from par_worker._runtime import grpc_needs
from par_worker._server.lent_sockets import can_lend, lend

_RETRY_AFTER = 0.5
log = logging.getLogger("par")


@grpc.aio.Server.register
class LazyServer:
    """Stands in for the server while services are added. Any other use makes the real one."""

    def __init__(self, make: Callable[[], grpc.aio.Server]) -> None:
        self.services: list[str] = []  # For health and reflection. gRPC has no call to list them.
        self._make = make
        self._lends = can_lend()
        self._listeners: list[socket.socket] = []
        self._additions: list[methodcaller] = []
        self._watching: asyncio.Task[None] | None = None

    def listen_on_port(self, host: str, port: int) -> None:
        """Raises OSError or RuntimeError if the port is taken."""
        if not self._lends:
            self._server.add_insecure_port(f"[{host}]:{port}" if ":" in host else f"{host}:{port}")
            return
        # As when gRPC binds by itself: every address includes IPv6, and small writes don't wait.
        listener = listen("::" if host == "0.0.0.0" and socket.has_dualstack_ipv6() else host, port)
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._listeners.append(listener)

    def listen_on_path(self, path: str) -> None:
        if not self._lends:
            self._server.add_insecure_port(f"unix:{path}")
            return
        listener = socket.socket(socket.AF_UNIX)
        listener.bind(path)
        listener.listen(BACKLOG)
        self._listeners.append(listener)

    def add_generic_rpc_handlers(self, generic_rpc_handlers: Iterable[Any]) -> None:
        handlers = tuple(generic_rpc_handlers)
        self.services += [h.service_name() for h in handlers if hasattr(h, "service_name")]
        self._add(methodcaller("add_generic_rpc_handlers", handlers))

    def add_registered_method_handlers(self, service_name: str, method_handlers: Any) -> None:
        self._add(methodcaller("add_registered_method_handlers", service_name, {**method_handlers}))

    def __getattr__(self, name: str) -> Any:
        if not hasattr(grpc.aio.Server, name):
            raise AttributeError(f"A gRPC server has no attribute {name!r}")
        return getattr(self._server, name)

    async def serve(self) -> None:
        """Start now if the real server has been made, and otherwise at the first connection."""
        if self._is_made:
            await self._start()
        else:
            self._watching = asyncio.create_task(self._start_when_called())

    async def close(self, grace: float) -> None:
        if self._watching is not None:
            if not self._is_made:
                self._watching.cancel()
            await asyncio.wait([self._watching])
        if self._is_made:
            await self._server.stop(grace)
        self._close_listeners()

    @cached_property
    def _server(self) -> grpc.aio.Server:
        server = self._make()
        for add in self._additions:
            add(server)
        return server

    @property
    def _is_made(self) -> bool:
        return "_server" in vars(self)

    def _add(self, addition: methodcaller) -> None:
        if self._is_made:
            addition(self._server)
        else:
            self._additions.append(addition)

    async def _start_when_called(self) -> None:
        loop, called = asyncio.get_running_loop(), asyncio.Event()
        with contextlib.ExitStack() as watches:
            for listener in self._listeners:
                loop.add_reader(listener.fileno(), called.set)
                watches.callback(loop.remove_reader, listener.fileno())
            await called.wait()
        if problem := _shortage():
            log.warning("A gRPC connection has to wait. %s", problem)
        while _shortage():
            await asyncio.sleep(_RETRY_AFTER)
        try:
            await self._start()
        except Exception:
            # Callers would wait in the queue for ever. A worker that exits is replaced.
            log.exception("The worker's gRPC server could not start")
            os._exit(1)

    async def _start(self) -> None:
        for listener in self._listeners:
            lend(listener, self._server)
        self._close_listeners()
        await self._server.start()

    def _close_listeners(self) -> None:
        while self._listeners:
            self._listeners.pop().close()


def _shortage() -> str | None:
    """The server needs files of its own, even if a call to another agent has started gRPC."""
    return grpc_needs.file_shortage() or grpc_needs.shortage()
