"""A caller's channel to one worker of another agent."""

import asyncio
import select
import socket
from typing import TYPE_CHECKING

from par_wire.errors import AgentError
from par_wire.protos.agent_pb2_grpc import AgentStub
from par_wire.rpc.status import open_channel

if TYPE_CHECKING:
    from par_wire.protos.agent_pb2_grpc import AgentAsyncStub

# gRPC's own retries are for a server that says goodbye, which a worker does only once let go of.
_LEAN = (("grpc.enable_retries", 0), ("grpc.enable_channelz", 0))


class Peer:
    """`with peer as stub` counts a call as in flight.

    gRPC notices a worker's death on another thread, and until then fails calls as if they had
    arrived. So an idle connection to the worker's HTTP socket tells, before each call, if it lives.
    """

    def __init__(self, path: str) -> None:
        self.in_flight = 0
        self.ending: AgentError | None = None  # Why the worker was told to exit, if it was.
        self._target = f"unix:{path}"
        self._channels = [open_channel(self._target, *_LEAN)]
        self._stub = AgentStub(self._channels[0])
        self._unused = asyncio.Event()
        self._lifeline = socket.socket(socket.AF_UNIX)
        self._lifeline.setblocking(False)
        self._hung_up = select.poll()
        if self._lifeline.connect_ex(path.removesuffix(".grpc") + ".http") == 0:
            self._hung_up.register(self._lifeline, select.POLLIN)

    def __enter__(self) -> "AgentAsyncStub":
        if self._hung_up.poll(0):
            self._hung_up.unregister(self._lifeline)
            # A new channel fails to connect, which shows that the call can be sent elsewhere.
            self._channels.append(open_channel(self._target, *_LEAN))
            self._stub = AgentStub(self._channels[-1])
        self.in_flight += 1
        return self._stub

    def __exit__(self, *_: object) -> None:
        self.in_flight -= 1
        if not self.in_flight:
            self._unused.set()

    async def close(self) -> None:
        """Once no call is in flight."""
        while self.in_flight:
            self._unused.clear()
            await self._unused.wait()
        self._lifeline.close()
        for channel in self._channels:
            await channel.close()
