"""The workers of one revision: started together, kept alive one by one, retired together."""

import asyncio
import logging
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Protocol

from par_supervisor.agents.failures import Failures
from par_supervisor.agents.retirement import Retirement
from par_supervisor.agents.router import Router
from par_supervisor.agents.states import HEALTHY_AFTER, Event, RestartBudget
from par_supervisor.agents.watch import Watch
from par_supervisor.core.settings import Settings
from par_supervisor.core.shortage import Shortage, shortage_behind
from par_supervisor.core.tasks import Tasks
from par_supervisor.store.agents import Package
from par_supervisor.store.audit import while_permitted
from par_supervisor.workers.launcher import Launch, Launcher
from par_supervisor.workers.reasons import Reason
from par_supervisor.workers.worker import Worker
from par_wire.backoff import restart_delay
from par_wire.errors import AgentError
from par_wire.spec import PROTOCOL_PATHS

log = logging.getLogger("par")


class Owner(Protocol):
    """What a generation needs of its agent."""

    failures: Failures
    retirement: Retirement
    router: Router
    watch: Watch

    def happened(self, generation: "Generation", event: Event) -> None: ...

    def worker_started(self, worker: Worker) -> None: ...


class Generation:
    def __init__(
        self, launch: Launch, launcher: Launcher, settings: Settings, owner: Owner
    ) -> None:
        self.revision = launch.revision
        self.slots: list[Worker | None] = [None] * launch.revision.manifest.replicas
        self._launch = launch
        self._log = launch.log
        self._launcher = launcher
        self._settings = settings
        self._owner = owner
        self._keepers = Tasks()
        self.retired = False

    @property
    def workers(self) -> list[Worker]:
        return [worker for worker in self.slots if worker is not None]

    @property
    def warnings(self) -> list[str]:
        """What only a started worker can show."""
        name = self.revision.manifest.name
        return [
            f"PAR answers /agents/{name}{path} itself. The agent's own route {path} is served "
            f"only at its own host name, such as {name}.localhost."
            for path in PROTOCOL_PATHS
            if any(path in worker.control.shadowed for worker in self.workers)
        ]

    @property
    def call_drain(self) -> float:
        """Long enough for any call that has begun to finish within its own timeout."""
        return max(self._settings.drain_timeout, self.revision.manifest.timeout)

    async def start(self, progress: Callable[[str], None]) -> Package:
        """Start every replica, or fail. Returns the package, with what its workers have shown."""
        with while_permitted():
            await self._start_slot(0, progress)
            slots = range(1, len(self.slots))
            await asyncio.gather(*(self._keepers.start(self._start_slot(slot)) for slot in slots))
            exports = await self.workers[0].control.describe(self._settings.start_timeout)
        package = self.revision.package
        warnings = list(dict.fromkeys([*package.warnings, *self.warnings]))
        return replace(package, exports=exports, warnings=warnings)

    async def destroy(self) -> None:
        """Undo `start`, for a generation that never got a call."""
        await self._keepers.close()
        await asyncio.gather(*(worker.destroy() for worker in self.workers))

    def keep(self) -> None:
        """From now on, start whichever worker is missing."""
        for slot in range(len(self.slots)):
            self._keepers.start(self._keep(slot))

    def retire(self, seconds: float, reason: Reason) -> None:
        self.retired = True
        self._keepers.cancel()
        for worker in self.workers:
            self._owner.retirement.begin(worker, seconds, reason)
        self._owner.retirement.include(self._keepers.wait())  # Cancelled starts clean up too.

    async def _start_slot(self, slot: int, progress: Callable[[str], None] | None = None) -> Worker:
        """Start one worker. Raises only AgentErrors, or the agent would stay `starting`."""
        try:
            return await self._launch_into(slot, progress)
        except Exception as error:
            if shortage := shortage_behind(error):
                raise Shortage(shortage.message, shortage.code, shortage.status) from None
            if isinstance(error, AgentError):
                raise
            log.exception("Starting a worker of %s failed", self.revision.manifest.name)
            message = f"PAR could not start a worker: {error!r}. The supervisor's log says why."
            raise AgentError("internal", message, 500) from None

    async def _launch_into(self, slot: int, progress: Callable[[str], None] | None) -> Worker:
        def installing(step: str) -> None:
            self._owner.happened(self, Event.INSTALL)
            self._log.note(step)
            if progress:
                progress(step)

        name, version = self.revision.manifest.name, self.revision.manifest.version
        self._owner.happened(self, Event.LAUNCH)
        environment = await self._launcher.install(self.revision, installing)
        self._owner.happened(self, Event.LAUNCH)
        if progress:
            progress(f"Starting {name} {version}")
        worker = self.slots[slot] = await self._launcher.launch(self._launch, environment)
        self._owner.worker_started(worker)
        self._log.note(f"Started {version}: pid {worker.process.pid}, port {worker.http_port}")
        return worker

    async def _keep(self, slot: int) -> None:
        limit, window = self._settings.max_restarts, self._settings.restart_window
        budget = RestartBudget(limit, window)
        failures = 0
        while not self.retired:
            try:
                worker = self.slots[slot] or await self._start_slot(slot)
            except Shortage as shortage:
                self._owner.failures.note_delay(shortage)
                failures += 1
                await self._back_off(failures)
                continue
            except AgentError as error:
                failure = error
            else:
                self._owner.happened(self, Event.READY)
                began = time.monotonic()
                timeout, grace = self.revision.manifest.timeout, self._settings.hang_grace
                hang = worker.control.find_hang(timeout, grace, grace)
                cause = await worker.process.unless_it_exits(hang) or worker.control.hang
                failure = worker.process.failure(cause)
                self._lose(slot, worker)
                if time.monotonic() - began > HEALTHY_AFTER:
                    failures = 0
            self._owner.watch.crashed(self.revision, failure)
            if self.retired:  # It was a canary.
                return
            failures += 1
            if budget.spend(time.monotonic()):
                self._owner.failures.note(failure)
                await self._back_off(failures)
            else:
                spent = f"Gave up after {limit} restarts in {window:g} s. "
                self._owner.failures.note(failure, spent)
                self._owner.happened(self, Event.GIVE_UP)

    async def _back_off(self, failures: int) -> None:
        self._owner.failures.count_restart()
        if delay := restart_delay(failures, self._settings.max_backoff):
            self._owner.happened(self, Event.WAIT)
            await asyncio.sleep(delay)

    def _lose(self, slot: int, worker: Worker) -> None:
        self.slots[slot] = None
        self._owner.retirement.begin(worker, self.call_drain, Reason.HANG)
        if not self.workers:
            self._owner.happened(self, Event.LOST)
