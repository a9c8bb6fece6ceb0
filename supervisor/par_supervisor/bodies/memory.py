"""The bound on the large bodies that the supervisor holds at once: `--max-body-memory`."""

import asyncio
import contextlib
import math
import time
from collections.abc import AsyncIterator
from typing import Self

from par_supervisor.bodies import LARGE
from par_wire.errors import AgentError

_PATIENCE = 10.0
_RECHECK = 0.5
# Seconds that a client may spend sending and reading its bodies before it loses its room: when
# another caller waits for that room, and when only its own requests do.
_SLOW_FOR_OTHERS = 5.0
_SLOW_FOR_ITSELF = 60.0


class BodyMemory:
    """The room for large bodies. One caller of one agent gets half, or one body if it is more."""

    def __init__(self, limit: float = math.inf) -> None:
        self.limit = limit
        self.leases: set[Lease] = set()
        self.waiting: list[asyncio.Future[None]] = []

    def lease(self, principal: str, agent: str = "", patience: float = _PATIENCE) -> "Lease":
        """For one request. It holds nothing until `cover` is given a large size."""
        return Lease(self, (principal, agent), patience)

    def in_the_way(self, lease: "Lease", size: int) -> list["Lease"]:
        """The leases that keep this one from growing to `size`."""
        others = [other for other in self.leases if other is not lease]
        own = [other for other in others if other.owner == lease.owner]
        if own and size + sum(other.size for other in own) > self.limit / 2:
            return own
        return others if size + sum(other.size for other in others) > self.limit else []


class Lease:
    """The room that one request holds, for the larger of its body and its result."""

    __slots__ = ("_client_time", "_memory", "_patience", "_transfer", "owner", "size", "task")

    def __init__(self, memory: BodyMemory, owner: tuple[str, str], patience: float) -> None:
        self.owner = owner
        self.size = 0
        self.task = asyncio.current_task()  # Cancelled to cut off a reply that lost its room.
        self._memory = memory
        self._patience = patience
        self._client_time = 0.0
        self._transfer: tuple[float, asyncio.Timeout] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.shrink(0)

    async def cover(self, size: int) -> None:
        """Waits until there is room for a body of this size. Raises a 503 if none comes."""
        if size <= LARGE or size <= self.size:
            return
        memory, deadline = self._memory, time.monotonic() + self._patience
        while blocking := memory.in_the_way(self, size):
            if time.monotonic() >= deadline:
                message = (
                    "Large bodies in flight have used up this caller's share of "
                    f"{memory.limit:,.0f} bytes. Try again shortly, or raise --max-body-memory."
                )
                raise AgentError("overloaded", message, 503)
            for other in sorted(blocking, key=lambda other: -other.size):
                allowed = _SLOW_FOR_ITSELF if other.owner == self.owner else _SLOW_FOR_OTHERS
                if other.evict_if_slower_than(allowed):
                    break
            memory.waiting.append(freed := asyncio.get_running_loop().create_future())
            try:
                await asyncio.wait([freed], timeout=min(_RECHECK, self._patience))
            finally:
                memory.waiting.remove(freed)
        self.size = size
        memory.leases.add(self)

    def shrink(self, size: int) -> None:
        if size < self.size:
            self.size = size
            if not size:
                self._memory.leases.discard(self)
            for freed in self._memory.waiting:
                if not freed.done():
                    freed.set_result(None)

    @contextlib.asynccontextmanager
    async def waiting_for_client(self) -> AsyncIterator[None]:
        """Around sending or receiving. Raises a 408 if it is slow and the room is needed."""
        began = time.monotonic()
        try:
            async with asyncio.timeout(None) as timeout:
                self._transfer = began, timeout
                yield
        except TimeoutError:
            if not timeout.expired():
                raise
            message = (
                "This large body moved slowly while other requests waited for its memory. "
                "Try again on a faster connection, or raise --max-body-memory."
            )
            raise AgentError("request_timeout", message, 408) from None
        finally:
            self._transfer = None
            self._client_time += time.monotonic() - began

    def evict_if_slower_than(self, seconds: float) -> bool:
        if self._transfer is None:
            return False
        began, timeout = self._transfer
        if self._client_time + time.monotonic() - began < seconds:
            return False
        if not timeout.expired():
            timeout.reschedule(0)
        return True


# The process has one supervisor, which sets the limit as it starts.
BODY_MEMORY = BodyMemory()
