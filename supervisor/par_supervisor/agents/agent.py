"""One deployed agent: keeps its workers in step with its stored record."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace

from par_supervisor.agents.catalogue import Catalogue
from par_supervisor.agents.failures import Failures
from par_supervisor.agents.generation import Generation
from par_supervisor.agents.retirement import Retirement
from par_supervisor.agents.rights import Rights
from par_supervisor.agents.router import Router
from par_supervisor.agents.states import Event, State, next_state
from par_supervisor.agents.tickets import CheckCall, TicketIssuer
from par_supervisor.core.errors import unknown_agent
from par_supervisor.core.settings import Settings
from par_supervisor.core.shortage import Shortage
from par_supervisor.core.tasks import Tasks
from par_supervisor.core.tracing import Tracer
from par_supervisor.store.agents import AgentRecord, AgentStore
from par_supervisor.store.revision import Revision
from par_supervisor.workers.launcher import Launch, Launcher
from par_supervisor.workers.logs import AgentLog
from par_supervisor.workers.reasons import Reason
from par_supervisor.workers.worker import Worker
from par_wire.counters import Tally
from par_wire.errors import AgentError, unavailable

Progress = Callable[[str], None]
_NEVER_STARTED = "It has never started. For the cause, run `par-supervisor start`."


def quietly(step: str) -> None:
    """Progress that nobody watches. The agent's log has it anyway."""


@dataclass
class Facilities:
    """What all agents share."""

    settings: Settings
    store: AgentStore
    launcher: Launcher
    tasks: Tasks
    on_change: Callable[["ManagedAgent"], None]
    tracer: Tracer | None = None
    # Set by the feature `runs`. Stands in for the gateway's `call_export` if an export is durable.
    call_as_run: Callable[..., Awaitable[bytes | None]] = field(init=False)


class ManagedAgent:
    """Hold `lock` around `roll` and `stop`. Crashes, waking and idling never wait for it."""

    def __init__(self, record: AgentRecord, agent_log: AgentLog, shared: Facilities) -> None:
        self.name = record.name
        self.log = agent_log
        self.lock = asyncio.Lock()
        self.state = State.STOPPED if record.stopped else State.STARTING
        self.failures = Failures(self.name, agent_log)
        # Its finished calls, by export and route. They outlast upgrades.
        self.tallies: defaultdict[tuple[str, str], Tally] = defaultdict(Tally)
        self.removed = False
        self.tickets = TicketIssuer(self.name)
        self.router = Router(self.name, shared.settings, self.demand)
        self.retirement = Retirement(self.router, shared.settings, lambda: shared.on_change(self))
        self.shared = shared
        self._current: Generation | None = None
        self._candidate: Generation | None = None
        self._idle_watch: asyncio.Task[None] | None = None
        self._adopt(record, Revision.of(record, shared.store.secrets(self.name)))

    @property
    def workers(self) -> list[Worker]:
        return self._current.workers if self._current else []

    @property
    def last_error(self) -> str | None:
        return self.failures.last_error

    @property
    def newest_revision(self) -> Revision:
        """That of the workers that are being rolled out, if any are."""
        return self._candidate.revision if self._candidate else self.revision

    def review_tickets(self, check: CheckCall) -> list[asyncio.Task[None]]:
        """Withdraw what the policy now refuses. Returns the notices to this agent's workers."""
        if not self.tickets.review(check):
            return []
        self.router.update(self.router.slots)  # Their holders forget them too.
        starting = self._candidate.workers if self._candidate else []
        workers = (*self.workers, *starting, *self.retirement.workers)
        return [self.shared.tasks.start(self.tickets.tell(worker)) for worker in workers]

    def resume(self) -> None:
        """After the supervisor's start. An agent that may idle waits for its first call."""
        if self.record.stopped:
            return
        if self.record.package.exports is None:
            self.state = State.FAILED
            self.failures.last_error = _NEVER_STARTED
        elif self.revision.idle_timeout:
            self.state = State.IDLE
        else:
            self._keep_running()

    def demand(self) -> None:
        """Wake it for a call that found no worker, or raise why it will have none."""
        if self.state is State.IDLE:
            self._keep_running()
            self._move(Event.LAUNCH)
        elif self.removed:
            raise unknown_agent(self.name)
        elif self.state is State.FAILED:
            raise unavailable(self.name, "has failed")
        elif self.state is State.STOPPED:
            message = f"{self.name} is stopped. Run: par-supervisor start {self.name}"
            raise AgentError("unavailable", message, 503)

    async def check_health(self, ask: Callable[[Worker], Awaitable[None]]) -> bool:
        """Run `ask` on a worker, or return False if the agent idles. It is not woken or kept up."""
        answered = await self.router.probe(ask)
        if not answered and self.state is not State.IDLE:
            raise unavailable(self.name, "has no worker that answers")
        return answered

    async def roll(self, record: AgentRecord, progress: Progress = quietly) -> None:
        """Start the new workers, see them ready, store the record, switch, and drain the old."""
        revision = Revision.of(record, self.shared.store.secrets(self.name))
        candidate = self._candidate = self._generation(revision)
        self._derive_rights()
        try:
            exports = await candidate.start(progress)
            warnings = list(dict.fromkeys([*record.package.warnings, *candidate.warnings]))
            package = replace(record.package, exports=exports, warnings=warnings)
            await self._store(replace(record, package=package), revision)
        except BaseException as error:
            await candidate.destroy()
            if isinstance(error, AgentError):
                self._refuse(revision, error)
            elif isinstance(error, Exception):
                self._refuse(revision, AgentError("internal", repr(error), 500))
            raise
        finally:
            self._candidate = None
            self._derive_rights()
        self.failures.clear()
        drain = self._current.call_drain if self._current else 0
        self._switch(candidate, drain, Reason.UPGRADE)
        self._move(Event.READY)

    async def save(self, record: AgentRecord) -> None:
        """Change the record without touching the workers."""
        await self._store(record, Revision.of(record, self.shared.store.secrets(self.name)))

    async def stop(self, seconds: float, reason: Reason = Reason.STOP) -> None:
        self._switch(None, seconds, reason)
        self.retirement.hasten(self.retirement.workers, seconds, reason)
        self._move(Event.STOP)
        await self.retirement.all_gone()

    async def end_old_workers(self, holds: Callable[[Revision], bool], reason: Reason) -> None:
        """Stop those that hold what no process can be made to give up: a secret, or a folder."""
        holders = [worker for worker in self.retirement.workers if holds(worker.revision)]
        self.retirement.hasten(holders, self.shared.settings.drain_timeout, reason)
        self.shared.on_change(self)
        await self.retirement.gone(holders)

    def worker_started(self, worker: Worker) -> None:
        self.tickets.forget_expired(worker.revision.manifest.timeout)
        self.shared.tasks.start(self.tickets.tell(worker))

    def happened(self, generation: Generation, event: Event) -> None:
        if generation is self._current:
            if event is Event.GIVE_UP:
                self._switch(None, self.shared.settings.drain_timeout, Reason.FAILURE)
            self._move(event)
        elif self._current is None and self.state is not State.IDLE and not generation.retired:
            self._move(event)  # A candidate shows in the state only while nothing else serves.

    def _generation(self, revision: Revision) -> Generation:
        launch = Launch(revision, self.log, self.tickets.key)
        return Generation(launch, self.shared.launcher, self.shared.settings, self)

    async def _store(self, record: AgentRecord, revision: Revision) -> None:
        # A restart stores nothing, and so works on a full disk.
        if record != self.record or record.package.exports is None:
            await self.shared.store.save(record)
        self._adopt(record, revision)
        self.shared.on_change(self)

    def _adopt(self, record: AgentRecord, revision: Revision) -> None:
        self.record = record
        self.revision = revision
        self.catalogue = Catalogue(revision.manifest, record.package.exports)
        self._derive_rights()

    def _derive_rights(self) -> None:
        manifest = self.revision.manifest
        # A new worker may call as it starts, and the old ones lose nothing until it serves.
        calls = {*manifest.calls, *self.newest_revision.manifest.calls}
        internal = {name for name, export in self.catalogue.declared.items() if export.internal}
        self.rights = Rights(
            self.revision.grants.anonymous,
            calls,
            manifest.network is True,
            internal,
            self.tickets.principals,
            self.revision.grants.cors,
            self.revision.grants.public,
        )

    def _refuse(self, revision: Revision, error: AgentError) -> None:
        headline = f"Version {revision.manifest.version} did not start. "
        self.failures.note(error, headline, warn=False)
        if self._current is not None:
            return
        if self.record.stopped:
            self._move(Event.STOP)
        elif isinstance(error, Shortage) and self.record.package.exports is not None:
            self._keep_running()
        else:
            self._move(Event.GIVE_UP)

    def _keep_running(self) -> None:
        """Start its workers in the background, trying again as after a crash."""
        self._switch(self._generation(self.revision), 0, Reason.UPGRADE)

    def _switch(self, generation: Generation | None, drain: float, reason: Reason) -> None:
        old, self._current = self._current, generation
        self.router.update(generation.slots if generation else [])
        if old is not None:
            old.retire(drain, reason)
        if generation is not None:
            generation.keep()
        self.idle_after(generation.revision.idle_timeout if generation else None)

    def idle_after(self, seconds: float | None) -> None:
        """Stop the present workers once they have had no call for this long."""
        if self._idle_watch is not None:
            self._idle_watch.cancel()
        if self._current and seconds:
            self._idle_watch = self.shared.tasks.start(self._stop_when_idle(self._current, seconds))

    async def _stop_when_idle(self, generation: Generation, timeout: float) -> None:
        await generation.wait_until_idle(timeout)
        self._idle_watch = None
        self.log.note(f"No call for {timeout:g} s; stopping until the next one")
        self._switch(None, generation.call_drain, Reason.IDLE)
        self._move(Event.IDLE)

    def _move(self, event: Event) -> None:
        """The only place where the state changes once the agent is under way."""
        self.state = next_state(self.state, event)
        self.router.update(self.router.slots)
        self.shared.on_change(self)
