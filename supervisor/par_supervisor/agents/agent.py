"""One deployed agent: keeps its workers in step with its stored record."""

import asyncio
import logging
import sqlite3
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from par_supervisor.agents.catalogue import Catalogue
from par_supervisor.agents.generation import Generation
from par_supervisor.agents.idling import wait_until_idle
from par_supervisor.agents.retirement import Retirement
from par_supervisor.agents.revision import Revision
from par_supervisor.agents.router import Router
from par_supervisor.agents.states import Event, State, next_state
from par_supervisor.errors import storage_failure
from par_supervisor.processes.launcher import Launch, Launcher
from par_supervisor.processes.logs import AgentLog
from par_supervisor.processes.worker import WorkerProcess
from par_supervisor.settings import Settings
from par_supervisor.store.agents import AgentRecord, AgentStore
from par_supervisor.tasks import Tasks
from par_worker.errors import AgentError, unavailable
from par_worker.link import Handler

Progress = Callable[[str], None]
log = logging.getLogger("par")


def quietly(step: str) -> None:
    """Progress that nobody watches. The agent's log has it anyway."""


@dataclass(frozen=True)
class Facilities:
    """What all agents share."""

    settings: Settings
    store: AgentStore
    launcher: Launcher
    tasks: Tasks
    # What a worker may ask of the supervisor over its link.
    services: Callable[[WorkerProcess], Mapping[str, Handler]]
    on_change: Callable[["ManagedAgent"], None]


class ManagedAgent:
    """Hold `lock` around `roll` and `stop`. Crashes, wakes and dozes never wait for it."""

    def __init__(
        self, record: AgentRecord, agent_log: AgentLog, ticket_key: str, shared: Facilities
    ) -> None:
        self.name = record.name
        self.log = agent_log
        self.lock = asyncio.Lock()
        self.state = State.STOPPED if record.stopped else State.STARTING
        self.restarts = 0
        self.last_error: str | None = None
        self.router = Router(self.name, ticket_key, shared.settings, self.demand)
        self.retirement = Retirement(self.router, lambda: shared.on_change(self))
        self._ticket_key = ticket_key
        self._shared = shared
        self._current: Generation | None = None
        self._idle_watch: asyncio.Task[None] | None = None
        self._adopt(record, Revision.of(record, shared.store.secrets(self.name)))

    @property
    def workers(self) -> list[WorkerProcess]:
        return self._current.workers if self._current else []

    def resume(self) -> None:
        """After the supervisor's start. An agent that may idle waits for its first call."""
        if self.record.stopped:
            return
        if self.revision.idle_timeout and self.record.package.exports is not None:
            self.state = State.IDLE
        elif self.record.package.exports is None:
            self.state = State.FAILED
            self.last_error = "It has never started. For the cause, run `par-supervisor start`."
        else:
            self._switch(self._generation(self.revision), 0)

    def demand(self) -> None:
        """A call needs a worker."""
        if self.state is State.IDLE:
            self._switch(self._generation(self.revision), 0)
            self._move(Event.LAUNCH)
        elif self.state is State.FAILED:
            raise unavailable(self.name, "has failed")
        elif self.state is State.STOPPED:
            message = f"{self.name} is stopped. Run: par-supervisor start {self.name}"
            raise AgentError("unavailable", message, 503)

    async def roll(self, record: AgentRecord, progress: Progress = quietly) -> None:
        """Start the new workers, see them ready, store the record, switch, and drain the old."""
        revision = Revision.of(record, self._shared.store.secrets(self.name))
        candidate = self._generation(revision)
        try:
            exports = await candidate.start(progress)
        except AgentError as error:
            self._refuse(revision, error)
            raise
        try:
            self._store(replace(record, package=replace(record.package, exports=exports)), revision)
        except BaseException as error:
            candidate.retire(0)
            if isinstance(error, sqlite3.OperationalError):
                self._refuse(revision, storage_failure(error))
            else:
                self._refuse(revision, AgentError("internal", repr(error), 500))
            raise
        self.restarts, self.last_error = 0, None
        self._switch(candidate, self._current.upgrade_drain if self._current else 0)
        self._move(Event.READY)

    def save(self, record: AgentRecord) -> None:
        """Change the record without touching the workers."""
        self._store(record, Revision.of(record, self._shared.store.secrets(self.name)))

    async def stop(self, seconds: float) -> None:
        self._switch(None, seconds)
        self._move(Event.STOP)
        await self.retirement.finish(seconds)

    def happened(self, generation: Generation, event: Event) -> None:
        if generation is self._current:
            if event is Event.GIVE_UP:
                self._switch(None, self._shared.settings.drain_timeout)
            self._move(event)
        elif self._current is None and self.state is not State.IDLE and not generation.retired:
            self._move(event)  # A candidate shows in the state only while nothing else serves.

    def worker_failed(self, cause: str, restarting: bool) -> None:
        headline = cause.partition(" Its last output:")[0]
        if restarting:
            self.restarts += 1
        else:
            settings = self._shared.settings
            spent = (
                f"Gave up after {settings.max_restarts} restarts in {settings.restart_window:g} s."
            )
            cause, headline = f"{spent} {cause}", f"{spent} {headline}"
        self.last_error = cause
        self.log.note(headline)
        log.warning("%s: %s", self.name, headline)

    def retire(self, worker: WorkerProcess, seconds: float) -> None:
        self.retirement.begin(worker, seconds)

    def _generation(self, revision: Revision) -> Generation:
        shared = self._shared
        launch = Launch(revision, self.log, self._ticket_key, shared.services)
        return Generation(launch, shared.launcher, shared.settings, self)

    def _store(self, record: AgentRecord, revision: Revision) -> None:
        # A restart stores nothing, and so works on a full disk.
        if record != self.record or record.package.exports is None:
            self._shared.store.save(record)
        self._adopt(record, revision)
        self._shared.on_change(self)

    def _adopt(self, record: AgentRecord, revision: Revision) -> None:
        self.record = record
        self.revision = revision
        self.catalogue = Catalogue(revision.manifest, record.package.exports)

    def _refuse(self, revision: Revision, error: AgentError) -> None:
        self.last_error = f"Version {revision.manifest.version} did not start. {error.message}"
        self.log.note(self.last_error.partition(" Its last output:")[0])
        if self._current is None:
            self._move(Event.STOP if self.record.stopped else Event.GIVE_UP)

    def _switch(self, generation: Generation | None, drain: float) -> None:
        old, self._current = self._current, generation
        self.router.update(generation.slots if generation else [])
        if self._idle_watch is not None:
            self._idle_watch.cancel()
        if old is not None:
            old.retire(drain)
            self.retirement.include(old.launches_undone())
        if generation is not None:
            generation.keep()
            if timeout := generation.revision.idle_timeout:
                self._idle_watch = self._shared.tasks.start(self._doze(generation, timeout))

    async def _doze(self, generation: Generation, timeout: float) -> None:
        await wait_until_idle(generation, self.router, timeout)
        self._idle_watch = None
        self.log.note(f"No call for {timeout:g} s; stopping until the next one")
        self._switch(None, generation.upgrade_drain)
        self._move(Event.DOZE)

    def _move(self, event: Event) -> None:
        """The only place where the state changes once the agent is under way."""
        self.state = next_state(self.state, event)
        self.router.update(self.router.slots)
        self._shared.on_change(self)
