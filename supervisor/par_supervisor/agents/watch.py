"""Keeps one agent's comparison of versions in step with its record."""

from collections.abc import Callable, Collection, Mapping

from par_supervisor.agents.comparison import Comparison
from par_supervisor.agents.scores import Score
from par_supervisor.core.tasks import Tasks
from par_supervisor.store.agents import AgentRecord, AgentStore
from par_supervisor.store.revision import Revision
from par_supervisor.workers.worker import Worker
from par_wire.counters import Tally
from par_wire.errors import AgentError
from par_wire.messages import Report


class Watch:
    def __init__(
        self,
        tallies: Mapping[tuple[str, str], Tally],
        workers: Callable[[], list[Worker]],
        store: AgentStore,
        tasks: Tasks,
        on_verdict: Callable[[str], None],
    ) -> None:
        self.comparison: Comparison | None = None
        self._tallies = tallies
        self._workers = workers
        self._store = store
        self._tasks = tasks
        self._on_verdict = on_verdict
        self._serving: tuple[str, bool] | None = None
        self.before = Score()  # The tallies when `baseline` began.
        self._asked: set[Worker] = set()

    @property
    def verdict(self) -> str | None:
        return self.comparison.verdict if self.comparison else None

    @property
    def percent(self) -> int:
        return self.comparison.rollout.percent if self.comparison else 0

    @property
    def baseline(self) -> Score:
        """The calls since the present package began to serve alone, or since PAR started."""
        return Score.of(self._tallies.values()).since(self.before)

    def follow(self, record: AgentRecord) -> None:
        if (serving := (record.package.digest, record.canary is None)) != self._serving:
            self._serving, self.before = serving, Score.of(self._tallies.values())
        rollout, present = record.rollout, self.comparison
        if rollout is None:
            self.comparison = None
        elif present is None or present.rollout.started != rollout.started:
            self.comparison = Comparison(
                record, rollout, self._store, self._tasks, self._on_verdict
            )

    def count(self, worker: Worker, statuses: Collection[tuple[int, int]], seconds: float) -> None:
        if not (self.comparison and self.comparison.active):
            if not self.verdict:  # A guard has run out, so later calls need not come here.
                self.comparison = None
            return
        self.comparison.count(worker.revision, statuses, seconds)
        if self.comparison.is_new(worker.revision) and any(it >= 500 for it, _ in statuses):
            # Workers report other agents' calls in batches, and the verdict should not wait.
            for other in set(self._workers()) - self._asked - {worker}:
                self._asked.add(other)
                self._tasks.start(self._ask_for_report(other))

    def crashed(self, revision: Revision, error: AgentError) -> None:
        if self.comparison:
            self.comparison.crashed(revision, error)

    async def save(self) -> None:
        if self.comparison:
            await self.comparison.save()

    async def _ask_for_report(self, worker: Worker) -> None:
        try:
            await worker.control.tell(Report())
        finally:
            self._asked.discard(worker)
