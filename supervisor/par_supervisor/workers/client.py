"""Sends calls to one worker, and knows which are in flight."""

import asyncio
import contextlib
import socket
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from functools import cached_property
from typing import Protocol

import grpc

from par_supervisor.core.pending import only_waits_from_here
from par_supervisor.workers.program import ProgramClient
from par_wire.errors import AgentError
from par_wire.http.upstream import Upstream
from par_wire.http.upstream_connection import UpstreamConnection, UpstreamRequest
from par_wire.interrupts import Interruptible
from par_wire.rpc.status import open_channel

# The worker's own 504 should come first, as it also cancels the handler.
_TIMEOUT_MARGIN = 1.0
# How long calls may take to pass on what a worker sent before it ended.
_LAST_WORDS = 0.5
_WORTH_JOINING = 32 * 1024


class Body(Protocol):
    def request(self, method: bytes, target: bytes, lines: bytes) -> UpstreamRequest: ...


class WholeBody:
    """A body that is in memory. Large pieces are not copied, and each is let go of once sent."""

    def __init__(self, *pieces: bytes, on_sent: Callable[[], None] = lambda: None) -> None:
        self._pieces = list(pieces)
        self._on_sent = on_sent

    def request(self, method: bytes, target: bytes, lines: bytes) -> UpstreamRequest:
        pieces = self._pieces
        size = len(pieces[0]) if len(pieces) == 1 else sum(map(len, pieces))
        head = b"%s %s HTTP/1.1\r\n%scontent-length: %d\r\n\r\n" % (method, target, lines, size)
        if size <= _WORTH_JOINING:
            return UpstreamRequest(head + b"".join(pieces))
        return UpstreamRequest(head, self._send())

    async def _send(self) -> AsyncIterator[bytes]:
        while self._pieces:
            yield self._pieces.pop(0)
        yield b""  # So that the sender lets go of the last piece.
        self._on_sent()


class WorkerCall(Interruptible):
    """Keeps its worker from being ended, for as long as its `with` block runs."""

    __slots__ = ("_client",)

    def __init__(self, client: "Client", group: set[Interruptible]) -> None:
        super().__init__(group)
        self._client = client
        only_waits_from_here()

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if self._client.on_last_call and self._client.in_flight == 1:
            self._client.on_last_call()
        super().__exit__(kind, error, trace)


class Client:
    def __init__(self, sockets: str, timeout: float) -> None:
        self.program: ProgramClient | None = None  # If the worker runs a command.
        self.http_socket, self.grpc_socket = f"{sockets}.http", f"{sockets}.grpc"
        self.calls: set[Interruptible] = set()
        self.runs = 0
        self.on_last_call: Callable[[], None] | None = None
        self._carried = 0  # By earlier supervisors.
        self._probes: set[Interruptible] = set()
        self._upstream = Upstream(self.http_socket)
        self._silence = timeout + _TIMEOUT_MARGIN

    @property
    def in_flight(self) -> int:
        return len(self.calls) + len(self._probes) + self._carried

    @property
    def own_calls(self) -> int:
        """Those that this process carries, less its runs."""
        return max(0, len(self.calls) - self.runs)

    def count_carried(self, change: int) -> None:
        self._carried += change
        if change and self.program is not None:
            self.program.note_call()
        if self.on_last_call and not self.in_flight:
            self.on_last_call()

    def idle_for(self, reported: float) -> float:
        """Seconds since its last call, given what the worker reports of those that it saw."""
        return (
            min(reported, time.monotonic() - self.program.last_call) if self.program else reported
        )

    @cached_property
    def channel(self) -> grpc.aio.Channel:
        """To the agent's own gRPC services."""
        return open_channel(f"unix:{self.grpc_socket}")

    def call(self) -> WorkerCall:
        return WorkerCall(self, self.calls)

    def probe(self) -> WorkerCall:
        """As `call`, for a health check, which holds no place among the agent's calls."""
        return WorkerCall(self, self._probes)

    @contextlib.contextmanager
    def run(self) -> Iterator[None]:
        """Marks a call as a run, which an upgrade does not cut off."""
        self.runs += 1
        try:
            yield
        finally:
            self.runs -= 1

    def send(self, request: UpstreamRequest) -> Awaitable[UpstreamConnection]:
        """Done once the reply's head is in. Raises NotSent, Broken or TimeoutError."""
        return self._upstream.send(request, self._silence)

    def call_export(self, export: str, lines: bytes, body: Body) -> Awaitable[UpstreamConnection]:
        """As `send`. `lines` come from `call_lines`."""
        request = body.request(b"POST", b"/exports/" + export.encode(), lines)
        return self._upstream.send(request, self._silence)

    def send_run(self, request: UpstreamRequest) -> Awaitable[UpstreamConnection]:
        """As `send`, with no timeout: a run's worker times it."""
        return self._upstream.send(request, 10**9)

    def resume(
        self, request: UpstreamRequest, connection: socket.socket
    ) -> Awaitable[UpstreamConnection]:
        """As `send_run`, for a run that an earlier supervisor sent on this connection."""
        return self._upstream.resume(request, connection, 10**9)

    async def calls_finished(self) -> None:
        while self.in_flight:
            unused = asyncio.Event()
            self.on_last_call = unused.set
            await unused.wait()

    async def close(self, loss: AgentError) -> None:
        """End the calls on a worker that has gone. One whose client isn't reading needs telling."""
        self._upstream.close()
        if self.program is not None:
            self.program.close()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_LAST_WORDS):
                await self.calls_finished()
        for call in self.calls:
            call.interrupt(loss)
        if "channel" in self.__dict__:
            await self.channel.close(grace=1)
