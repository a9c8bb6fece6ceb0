"""Chooses the worker for a call, and makes the call wait while there is none."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Protocol, TypeVar
from weakref import WeakSet

from par_supervisor.core.settings import Settings
from par_supervisor.core.shortage import shortage_behind
from par_supervisor.core.tasks import Tasks
from par_supervisor.workers.worker import Worker
from par_wire.canary import goes_to_canary
from par_wire.errors import AgentError, overloaded, timed_out, unavailable
from par_wire.http.upstream_connection import Broken, NotSent
from par_wire.messages import Cause, RouteChanged
from par_wire.stalls import end_unread

T = TypeVar("T")
# Seconds that interrupted calls get to end, here and in their worker, and so free their places.
_UNWINDING = 0.02


class Observer(Protocol):
    worker: Worker | None  # The one that had the call.


class Router:
    """`demand` is called when a call finds no worker: it wakes the agent, or raises why not."""

    def __init__(self, name: str, settings: Settings, demand: Callable[[], None]) -> None:
        self.slots: list[Worker | None] = []
        self.percent = 0  # Of the calls, for the canary.
        self._canary_slots: list[Worker | None] = []
        self.in_flight = 0
        self.max_body = settings.max_body
        self._name = name
        self._settings = settings
        self._demand = demand
        self._changed = asyncio.Event()
        self._callers: WeakSet[Worker] = WeakSet()
        self._workers: WeakSet[Worker] = WeakSet()  # Those that are draining too.
        self._notices = Tasks()
        self._turn = 0

    def update(self, slots: list[Worker | None], canary: list[Worker | None], percent: int) -> None:
        """Route to these from now on."""
        self.slots, self._canary_slots, self.percent = slots, canary, percent if canary else 0
        self.refresh()

    def refresh(self) -> None:
        """Have waiting calls and other agents look again."""
        self._workers.update(filter(None, (*self.slots, *self._canary_slots)))
        self._changed.set()
        self._changed = asyncio.Event()
        self._notify(None)

    def pick(self, slot: int | None, canary: bool = False) -> Worker | None:
        slots = self._canary_slots if canary and self.percent else self.slots
        if len(slots) > 1:
            if slot is not None:
                slots = [slots[slot % len(slots)]]
            else:  # Rotated, so that ties don't all go to the first.
                self._turn = (self._turn + 1) % len(slots)
                slots = slots[self._turn :] + slots[: self._turn]
        best = None
        for worker in slots:
            if (
                worker
                and not worker.exited.done()
                and (not best or worker.client.in_flight < best.client.in_flight)
            ):
                best = worker
        return best

    async def wait_for_worker(
        self, slot: int | None, deadline: float, canary: bool = False
    ) -> Worker:
        while (worker := self.pick(slot, canary)) is None:
            self._demand()
            try:
                async with asyncio.timeout(deadline - time.monotonic()):
                    await self._changed.wait()
            except TimeoutError:
                raise self._unavailable() from None
        return worker

    async def call(
        self,
        slot: int | None,
        use: Callable[[Worker], Awaitable[T]],
        observer: Observer | None = None,
        canary: bool | None = None,
    ) -> T:
        """Run `use` on a worker; on another only if the first can't have begun the call.

        `canary` is for a call that must go to one side.
        """
        if self.in_flight >= self._settings.max_in_flight:
            await self._make_room()
        self.in_flight += 1
        deadline = time.monotonic() + self._settings.wait_timeout
        try:
            if not self.slots:
                self._demand()  # A sleeping canary has its share once it is being woken.
            if canary is None:
                canary = self.percent > 0 and goes_to_canary(self.percent, slot)
            while True:
                worker = self.pick(slot, canary) or await self.wait_for_worker(
                    slot, deadline, canary
                )
                if observer is not None:
                    observer.worker = worker
                try:
                    with worker.client.call():
                        return await use(worker)
                except Broken:
                    raise worker.loss() from None
                except NotSent as failure:
                    if time.monotonic() > deadline:
                        raise shortage_behind(failure) or self._unavailable() from None
                except TimeoutError:
                    raise timed_out(worker.revision.manifest.timeout) from None
                await worker.process.wait_exit(0.02)
        finally:
            self.in_flight -= 1

    async def probe(self, use: Callable[[Worker], Awaitable[None]]) -> bool:
        """Whether a worker answered. It isn't ended meanwhile, but no agent is woken or kept up."""
        if (worker := self.pick(None)) is None:
            return False
        try:
            with worker.client.probe():
                await use(worker)
        except (NotSent, Broken, TimeoutError):
            return False
        return True

    @contextlib.asynccontextmanager
    async def receiving(self) -> AsyncIterator[None]:
        """A body that is read whole before a worker is chosen counts as a call in flight."""
        if self.in_flight >= self._settings.max_in_flight:
            await self._make_room()
        self.in_flight += 1
        try:
            yield
        finally:
            self.in_flight -= 1

    async def _make_room(self) -> None:
        """End the calls that nobody has read for their agent's timeout, or refuse the new one."""
        if sum(end_unread(w.client.calls, w.revision.manifest.timeout) for w in self._workers):
            await asyncio.sleep(_UNWINDING)
        if self.in_flight >= self._settings.max_in_flight:
            raise overloaded(self._name, self._settings.max_in_flight)

    @property
    def callers(self) -> list[Worker]:
        return list(self._callers)

    def sockets_for(self, caller: Worker, canary: bool = False) -> list[str | None]:
        """Each slot's gRPC socket, for a worker that calls directly. It is told of changes."""
        self._callers.add(caller)
        slots = self._canary_slots if canary else self.slots
        return [w.client.grpc_socket if w and not w.exited.done() else None for w in slots]

    async def released(self, worker: Worker) -> None:
        """Wait until no call is on this unrouted worker, or on its way to it."""
        if worker.control.closed.is_set():
            return
        notices = self._notify(worker.client.grpc_socket)
        await worker.client.calls_finished()
        if notices:
            await asyncio.wait(notices)

    def withdraw(self, worker: Worker) -> None:
        """Have other agents close their channels to a worker that is ending, drained or not."""
        self._notify(worker.client.grpc_socket, None if worker.exited.done() else worker.cause)

    def _notify(self, retired: str | None, cause: Cause | None = None) -> list[asyncio.Task[None]]:
        change = RouteChanged(self._name, retired, cause)
        living = [caller for caller in self._callers if not caller.exited.done()]
        return [self._notices.start(caller.control.tell(change)) for caller in living]

    def _unavailable(self) -> AgentError:
        patience = self._settings.wait_timeout
        return unavailable(self._name, f"had no worker ready within {patience:g} s")
