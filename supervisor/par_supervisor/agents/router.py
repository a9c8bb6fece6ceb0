"""Chooses the worker for a call, and makes the call wait while there is none."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar
from weakref import WeakSet

from par_supervisor.core.settings import Settings
from par_supervisor.core.shortage import shortage_behind
from par_supervisor.core.tasks import Tasks
from par_supervisor.workers.worker import WorkerProcess
from par_wire.errors import AgentError, overloaded, timed_out, unavailable
from par_wire.http.reply import Broken, NotSent
from par_wire.interrupts import Interruptible
from par_wire.stalls import end_unread

T = TypeVar("T")
# For interrupted calls to unwind, here and in their worker.
_UNWINDING = 0.02


class Router:
    """`demand` is called when a call finds no worker: it wakes the agent, or raises why not."""

    def __init__(self, name: str, settings: Settings, demand: Callable[[], None]) -> None:
        self.slots: list[WorkerProcess | None] = []
        self.in_flight = 0
        self.max_body = settings.max_body
        self._name = name
        self._settings = settings
        self._demand = demand
        self._changed = asyncio.Event()
        self._callers: WeakSet[WorkerProcess] = WeakSet()
        self._workers: WeakSet[WorkerProcess] = WeakSet()  # Those that are draining too.
        self._notices = Tasks()
        self._turn = 0

    def update(self, slots: list[WorkerProcess | None]) -> None:
        """Route to these from now on, and have waiting calls and other agents look again."""
        self.slots = slots
        self._workers.update(filter(None, slots))
        self._changed.set()
        self._changed = asyncio.Event()
        self._notify(None)

    def pick(self, slot: int | None) -> WorkerProcess | None:
        slots = self.slots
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
                and (not best or worker.in_flight < best.in_flight)
            ):
                best = worker
        return best

    async def wait_for_worker(self, slot: int | None, deadline: float) -> WorkerProcess:
        while (worker := self.pick(slot)) is None:
            self._demand()
            try:
                async with asyncio.timeout(deadline - time.monotonic()):
                    await self._changed.wait()
            except TimeoutError:
                raise self._unavailable() from None
        return worker

    async def call(
        self, slot: int | None, timeout: float, use: Callable[[WorkerProcess], Awaitable[T]]
    ) -> T:
        """Run `use` on a worker; on another only if the first can't have begun the call."""
        if self.in_flight >= self._settings.max_in_flight:
            await self._make_room()
        self.in_flight += 1
        deadline = time.monotonic() + self._settings.wait_timeout
        try:
            while True:
                worker = self.pick(slot) or await self.wait_for_worker(slot, deadline)
                worker.in_flight += 1
                try:
                    with Interruptible(worker.calls):
                        return await use(worker)
                except Broken:
                    raise worker.loss() from None
                except NotSent as failure:
                    if time.monotonic() > deadline:
                        raise shortage_behind(failure) or self._unavailable() from None
                finally:
                    worker.call_ended()
                await worker.wait_exit(0.02)
        except TimeoutError:
            raise timed_out(timeout) from None
        finally:
            self.in_flight -= 1

    async def probe(self, use: Callable[[WorkerProcess], Awaitable[None]]) -> bool:
        """Whether a worker answered. It isn't ended meanwhile, but no agent is woken or kept up."""
        if (worker := self.pick(None)) is None:
            return False
        worker.in_flight += 1
        try:
            await use(worker)
        except (NotSent, Broken, TimeoutError):
            return False
        finally:
            worker.call_ended()
        return True

    async def receive(self, upload: Callable[[], Awaitable[None]]) -> None:
        """A body that is read whole before a worker is chosen counts as a call in flight."""
        if self.in_flight >= self._settings.max_in_flight:
            await self._make_room()
        self.in_flight += 1
        try:
            await upload()
        finally:
            self.in_flight -= 1

    async def _make_room(self) -> None:
        """End the calls that nobody has read for their agent's timeout, or refuse the new one."""
        if sum(end_unread(w.calls, w.revision.manifest.timeout) for w in self._workers):
            await asyncio.sleep(_UNWINDING)
        if self.in_flight >= self._settings.max_in_flight:
            raise overloaded(self._name, self._settings.max_in_flight)

    def sockets_for(self, caller: WorkerProcess) -> list[str | None]:
        """For a worker that calls this agent directly, and must hear when they change."""
        self._callers.add(caller)
        return [w.grpc_socket if w and not w.exited.done() else None for w in self.slots]

    async def released(self, worker: WorkerProcess) -> None:
        """Wait until no call is on this unrouted worker, or on its way to it."""
        if worker.link.closed.is_set():
            return
        notices = self._notify(worker.grpc_socket)
        await worker.calls_finished()
        if notices:
            await asyncio.wait(notices)

    def withdraw(self, worker: WorkerProcess) -> None:
        """Have other agents close their channels to a worker that is ending, drained or not."""
        self._notify(worker.grpc_socket, None if worker.exited.done() else worker.parting_error)

    def _notify(
        self, retired: str | None, error: list[Any] | None = None
    ) -> list[asyncio.Task[None]]:
        living = [caller for caller in self._callers if not caller.exited.done()]
        return [self._notices.start(self._tell(caller, retired, error)) for caller in living]

    async def _tell(
        self, caller: WorkerProcess, retired: str | None, error: list[Any] | None
    ) -> None:
        with contextlib.suppress(AgentError):  # It has ended, and holds no route.
            await caller.link.request(
                "route_changed", agent=self._name, retired=retired, error=error
            )

    def _unavailable(self) -> AgentError:
        patience = self._settings.wait_timeout
        return unavailable(self._name, f"had no worker ready within {patience:g} s")
