"""One deployed agent: keeps its workers in step with its stored record."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Mapping, Sequence

from par_supervisor.agents.facilities import Facilities
from par_supervisor.agents.failures import Failures
from par_supervisor.agents.generation import Generation
from par_supervisor.agents.generations import Generations
from par_supervisor.agents.retirement import Retirement
from par_supervisor.agents.router import Router
from par_supervisor.agents.states import Event, State, next_state
from par_supervisor.agents.stored_agent import StoredAgent
from par_supervisor.agents.tickets import CheckCall
from par_supervisor.agents.versions import Versions
from par_supervisor.agents.watch import Watch
from par_supervisor.core.errors import unknown_agent
from par_supervisor.core.shortage import Shortage
from par_supervisor.store.agents import AgentRecord
from par_supervisor.store.revision import Revision
from par_supervisor.workers.launcher import Launch
from par_supervisor.workers.logs import AgentLog
from par_supervisor.workers.reasons import Reason
from par_supervisor.workers.worker import Worker
from par_wire.counters import Tally
from par_wire.errors import AgentError, unavailable

Progress = Callable[[str], None]
_NEVER_STARTED = "It has never started. For the cause, run `par-supervisor start`."


def quietly(step: str) -> None:
    """Progress that nobody watches. The agent's log has it anyway."""


class ManagedAgent(StoredAgent):
    """Hold `lock` around `roll` and `stop`. Crashes, waking and idling never wait for it."""

    def __init__(
        self, record: AgentRecord, agent_log: AgentLog, shared: Facilities["ManagedAgent"]
    ) -> None:
        # Its finished calls, by export and route. They outlast upgrades.
        self.tallies: defaultdict[tuple[str, str], Tally] = defaultdict(Tally)
        watch = Watch(self.tallies, lambda: self.workers, shared.store, shared.tasks, self._condemn)
        super().__init__(record, shared.store, watch)
        self.log = agent_log
        self.lock = asyncio.Lock()
        self.state = State.STOPPED if record.stopped else State.STARTING
        self.failures = Failures(self.name, agent_log)
        self.removed = False
        self.router = Router(self.name, shared.settings, self.demand)
        self.retirement = Retirement(self.router, shared.settings, lambda: shared.on_change(self))
        self.shared = shared
        self.generations = Generations(self, self._generation)
        self._candidates: list[Generation] = []
        self._idle_watch: asyncio.Task[None] | None = None

    @property
    def workers(self) -> list[Worker]:
        return self.generations.workers

    @property
    def last_error(self) -> str | None:
        return self.failures.last_error

    def review_tickets(self, check: CheckCall) -> list[asyncio.Task[None]]:
        """Withdraw what the policy now refuses. Returns the notices to this agent's workers."""
        if not self.tickets.review(check):
            return []
        self.router.refresh()  # Their holders forget them too.
        starting = [worker for each in self._candidates for worker in each.workers]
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

    async def roll(
        self,
        record: AgentRecord,
        progress: Progress = quietly,
        *,
        new_canary: bool = False,
        secrets: Mapping[str, str] | None = None,
    ) -> None:
        """Start the new workers, see them ready, store the record, switch, and drain the old.

        Any `secrets` replace the stored ones, in the record's commit.
        """
        coming = self._coming = self._versions(record, secrets)
        revisions = coming.all[1:] if new_canary and self.generations.main else coming.all
        candidates = self._candidates = [self._generation(each) for each in revisions]
        self._derive_rights()
        try:
            for candidate in candidates:
                record = record.having_started(await candidate.start(progress))
            versions = Versions.of(record, coming.main.secrets)
            if new_canary:
                versions.check_canary_fits()
            await self._store(record, versions, secrets)
            self.shared.on_change(self)
        except BaseException as error:
            await asyncio.gather(*(each.destroy() for each in candidates))
            if isinstance(error, AgentError):
                self._refuse(candidate.revision, error)
            elif isinstance(error, Exception):
                self._refuse(candidate.revision, AgentError("internal", repr(error), 500))
            raise
        finally:
            self._candidates, self._coming = [], None
            self._derive_rights()
        self.failures.clear()
        self._keep_running(candidates)

    async def save(self, record: AgentRecord, secrets: Mapping[str, str] | None = None) -> None:
        """Change the record without touching the workers."""
        await self._store(record, self._versions(record, secrets), secrets)
        self.shared.on_change(self)

    async def reroute(self, record: AgentRecord) -> None:
        """Store a change in which version takes which calls. The workers that it needs stay."""
        await self.save(record)
        if self.generations.main:
            self._keep_running()

    async def stop(self, seconds: float, reason: Reason = Reason.STOP) -> None:
        self._retire(seconds, reason)
        self.retirement.hasten(self.retirement.workers, seconds, reason)
        self._move(Event.STOP)
        await self.retirement.all_gone()

    def worker_started(self, worker: Worker) -> None:
        self.tickets.forget_expired(worker.revision.manifest.timeout)
        self.shared.tasks.start(self.tickets.tell(worker))

    def happened(self, generation: Generation, event: Event) -> None:
        main = self.generations.main
        if generation is main:
            if event is Event.GIVE_UP:
                self._retire(self.shared.settings.drain_timeout, Reason.FAILURE)
            self._move(event)
        elif generation in self.generations.all:  # While the machine can't start it, it is skipped.
            self.generations.route(0 if event is Event.WAIT else self.watch.percent)
        elif main is None and self.state is not State.IDLE and not generation.retired:
            self._move(event)  # A candidate shows in the state only while nothing else serves.

    def _condemn(self, verdict: str) -> None:
        """A canary loses its calls now. Storing that, or a rollback, waits for the lock."""
        self.failures.note(AgentError("rollout_failed", verdict, 500))
        if self.generations.main:
            self._keep_running()
        self.shared.on_verdict(self)

    def _generation(self, revision: Revision) -> Generation:
        launch = Launch(revision, self.log, self.tickets.key, prewarm=not self.record.bundled)
        return Generation(launch, self.shared.launcher, self.shared.settings, self)

    def _refuse(self, revision: Revision, error: AgentError) -> None:
        headline = f"Version {revision.manifest.version} did not start. "
        self.failures.note(error, headline, warn=False)
        if self.generations.main is not None:
            return
        if self.record.stopped:
            self._move(Event.STOP)
        elif isinstance(error, Shortage) and self.record.package.exports is not None:
            self._keep_running()
        else:
            self._move(Event.GIVE_UP)

    def _keep_running(self, started: Sequence[Generation] = ()) -> None:
        """Missing workers are started in the background, trying again as after a crash."""
        revisions = [self.revision, self.canary] if self.canary else [self.revision]
        self.generations.serve(revisions, self.watch.percent, started)
        self.idle_after(self.revision.idle_timeout)
        if self.generations.all[0].workers:
            self._move(Event.READY)

    def _retire(self, seconds: float | None, reason: Reason) -> None:
        self.generations.retire(seconds, reason)
        self.idle_after(None)

    def idle_after(self, seconds: float | None) -> None:
        """Stop the present workers once they have had no call for this long."""
        if self._idle_watch is not None:
            self._idle_watch.cancel()
        if self.generations.main and seconds:
            self._idle_watch = self.shared.tasks.start(self._stop_when_idle(seconds))

    async def _stop_when_idle(self, timeout: float) -> None:
        await self.generations.wait_until_idle(timeout)
        # A time shorter than the agent's own is only for one that nobody has called.
        if self.tickets.principals and timeout < (own := self.revision.idle_timeout or 0):
            await self.generations.wait_until_idle(timeout := own)
        self._idle_watch = None
        self.log.note(f"No call for {timeout:g} s; stopping until the next one")
        self._retire(None, Reason.IDLE)
        self._move(Event.IDLE)

    def _move(self, event: Event) -> None:
        """The only place where the state changes once the agent is under way."""
        self.state = next_state(self.state, event)
        self.router.refresh()
        self.shared.on_change(self)
