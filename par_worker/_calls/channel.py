"""A caller's channel to one worker of another agent."""

import asyncio
import select
import socket
from typing import TYPE_CHECKING

from par_wire.errors import AgentError
from par_wire.protos.agent_pb2_grpc import AgentStub
from par_wire.rpc.status import ensure_connected, open_channel

if TYPE_CHECKING:
    from par_wire.protos.agent_pb2_grpc import AgentAsyncStub

# Both features cost time in every call. Retries help when a server shuts down gracefully, and a
# worker does that only after its callers have closed their channels.
_LEAN = (("grpc.enable_retries", 0), ("grpc.enable_channelz", 0))


class Peer:
    """`with peer:` counts a call as in flight. Within it, `connect` gives the stub to call.

    gRPC notices a worker's death on another thread. Until then its channel looks ready, and a call
    on it fails as if it had arrived. So we also hold an idle connection to the worker's HTTP
    socket, which the kernel closes the moment that the worker dies, and check it before each call.
    """

    def __init__(self, path: str) -> None:
        self.in_flight = 0
        self.ending: AgentError | None = None  # Why the worker was told to exit, if it was.
        self._target = f"unix:{path}"
        self._channels = [open_channel(self._target, *_LEAN)]
        self._stub = AgentStub(self._channels[0])
        self._unused = asyncio.Event()
        self._liveness_socket = socket.socket(socket.AF_UNIX)
        self._liveness_socket.setblocking(False)
        self._hung_up = select.poll()
        if self._liveness_socket.connect_ex(path.removesuffix(".grpc") + ".http") == 0:
            self._hung_up.register(self._liveness_socket, select.POLLIN)

    async def connect(self, timeout: float | None) -> "AgentAsyncStub":
        """Raises NotSent if the worker has gone, so that the call can be sent elsewhere."""
        if self._hung_up.poll(0):
            self._hung_up.unregister(self._liveness_socket)
            # The old channel may still look ready. A new one finds out by connecting.
            self._channels.append(open_channel(self._target, *_LEAN))
            self._stub = AgentStub(self._channels[-1])
        stub = self._stub
        await ensure_connected(self._channels[-1], timeout)
        return stub

    def __enter__(self) -> None:
        self.in_flight += 1

    def __exit__(self, *_: object) -> None:
        self.in_flight -= 1
        if not self.in_flight:
            self._unused.set()

    async def close(self) -> None:
        """Wait until no call is in flight, and then close the channels."""
        while self.in_flight:
            self._unused.clear()
            await self._unused.wait()
        self._liveness_socket.close()
        for channel in self._channels:
            await channel.close()
