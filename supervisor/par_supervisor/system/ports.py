"""Chooses workers' ports. The worker binds them itself, and is started again if it loses a race."""

import socket

from par_supervisor.core.settings import Settings
from par_supervisor.core.shortage import Shortage
from par_wire.spec import GRPC_PORT_OFFSET, ports_free


class Ports:
    def __init__(self, settings: Settings) -> None:
        self._base = settings.worker_port_base
        public = (settings.port, settings.public_grpc_port)
        self._taken = {*public, *(port - GRPC_PORT_OFFSET for port in public)}

    def take(self) -> int:
        """The lowest HTTP port that is free, along with its gRPC twin."""
        socket.socket().close()  # With no descriptor to spare, every port would look taken.
        for port in range(self._base, min(self._base + GRPC_PORT_OFFSET, 65536 - GRPC_PORT_OFFSET)):
            if port not in self._taken and ports_free(port):
                self._taken.add(port)
                return port
        raise Shortage(f"No port is free from {self._base} up. Lower --worker-port-base.")

    def reserve(self, port: int) -> None:
        self._taken.add(port)

    def release(self, port: int) -> None:
        self._taken.discard(port)
