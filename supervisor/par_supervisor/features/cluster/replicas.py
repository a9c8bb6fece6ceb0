"""Connections to the pods of one agent, as cluster DNS lists them."""

import asyncio
import contextlib
import socket
import time

import grpc

from par_supervisor.core.settings import authority
from par_supervisor.features.cluster.hop import PING_MS, Hop
from par_wire.errors import AgentError, worker_died
from par_wire.http.upstream_connection import Broken, NotSent

_LOOKUP_INTERVAL = 1.0
_PAUSE = 0.02
_OPTIONS = [
    ("grpc.max_receive_message_length", -1),
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.enable_http_proxy", 0),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
    ("grpc.keepalive_time_ms", PING_MS),
    ("grpc.http2.ping_timeout_ms", PING_MS),
    ("grpc.keepalive_permit_without_calls", 1),
    ("grpc.http2.max_pings_without_data", 0),
]


class _Connection:
    def __init__(self, address: str) -> None:
        self.channel = grpc.aio.insecure_channel(address, options=_OPTIONS)
        self.in_flight = 0
        self.last_used = 0.0

    def is_up(self) -> bool:
        return self.channel.get_state(try_to_connect=True) is grpc.ChannelConnectivity.READY


class Replicas:
    def __init__(self, host: str, port: int) -> None:
        self._host = host
        self._port = port
        self._listed: set[str] = set()
        self._connections: dict[str, _Connection] = {}
        self._next_lookup = 0.0

    async def send(self, hop: Hop, patience: float) -> None:
        """Send to the least busy connected pod. Try another only if the call was never sent."""
        deadline = time.monotonic() + patience
        while time.monotonic() < deadline:
            if time.monotonic() > self._next_lookup:
                await self._look_up()
            if connection := self._choose():
                connection.in_flight += 1
                connection.last_used = time.monotonic()
                try:
                    with contextlib.suppress(NotSent):
                        return await hop.pass_on(connection.channel, hop.ticket)
                except Broken:
                    raise worker_died(hop.request.agent) from None
                finally:
                    connection.in_flight -= 1
            await asyncio.sleep(_PAUSE)
        name = hop.request.agent
        message = (
            f"No pod of {name} at {self._host} was ready within {patience:g} s. "
            f"For the cause, run: kubectl describe agent {name}"
        )
        raise AgentError("unavailable", message, 503)

    async def close(self) -> None:
        for connection in self._connections.values():
            await connection.channel.close()

    def _choose(self) -> _Connection | None:
        up = [each for at, each in self._connections.items() if at in self._listed and each.is_up()]
        return min(up, key=lambda each: (each.in_flight, each.last_used), default=None)

    async def _look_up(self) -> None:
        self._next_lookup = time.monotonic() + _LOOKUP_INTERVAL
        try:
            found = await asyncio.get_running_loop().getaddrinfo(
                self._host, self._port, type=socket.SOCK_STREAM
            )
        except OSError:  # No pod is ready, or DNS is down. Those that are connected still serve.
            return
        self._listed = {authority(str(entry[4][0]), self._port) for entry in found}
        for address in self._listed - self._connections.keys():
            self._connections[address] = _Connection(address)
        unused = [at for at, each in self._connections.items() if not each.in_flight]
        for gone in [self._connections.pop(at) for at in unused if at not in self._listed]:
            await gone.channel.close()
