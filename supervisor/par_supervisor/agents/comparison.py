"""Counts the calls of a new version and of the old one, and finds when the new one must go."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Iterable
from dataclasses import astuple, replace

from par_supervisor.agents.scores import Score, clearly_worse
from par_supervisor.core.errors import summary_of
from par_supervisor.core.tasks import Tasks
from par_supervisor.store.agents import AgentRecord, AgentStore
from par_supervisor.store.revision import Revision
from par_supervisor.store.rollouts import Rollout
from par_wire.errors import AgentError

# An upgrade is watched until the first of these.
_GUARD_CALLS = 1000
_GUARD_SECONDS = 3600
# Before an upgrade, a version that failed no call counts as having answered at least this many.
_LEAST_BASELINE = 20
_SAVE_DELAY = 1.0


class Comparison:
    """`on_verdict` is called once, with what the new version did wrong."""

    def __init__(
        self,
        record: AgentRecord,
        rollout: Rollout,
        store: AgentStore,
        tasks: Tasks,
        on_verdict: Callable[[str], None],
    ) -> None:
        self.rollout = rollout
        self.verdict: str | None = None
        self.new, self.old = (Score(*it) for it in store.rollout_counts(record.name, rollout))
        self._new_digest = rollout.canary or record.package.digest
        self._old_digest = record.package.digest if rollout.canary else record.previous_digest
        self.new_version = store.version_of(self._new_digest) or ""
        self.old_version = store.version_of(self._old_digest) or ""
        self._name = record.name
        self._store = store
        self._tasks = tasks
        self._on_verdict = on_verdict
        self._unsaved = False

    @property
    def active(self) -> bool:
        if self.verdict or self.rollout.canary:
            return not self.verdict
        return self.new.calls < _GUARD_CALLS and time.time() < self.rollout.started + _GUARD_SECONDS

    def is_new(self, revision: Revision) -> bool:
        return revision.package.digest == self._new_digest

    def count(
        self, revision: Revision, statuses: Iterable[tuple[int, int]], seconds: float
    ) -> None:
        """Add calls that a worker of this revision has finished."""
        if not self.active or revision.package.digest not in (self._new_digest, self._old_digest):
            return
        new, old = self.new, self.old
        (new if self.is_new(revision) else old).add(statuses, seconds)
        if not self._unsaved:
            self._unsaved = True
            self._tasks.start(self._save_soon())
        assumed = old
        if not (self.rollout.canary or old.errors):
            assumed = replace(old, calls=max(old.calls, _LEAST_BASELINE))
        if clearly_worse(new, assumed):
            self._condemn(
                f"failed {new.errors:,} of {new.calls:,} calls, "
                f"where {self.old_version} failed {old.errors:,} of {old.calls:,}."
            )

    def crashed(self, revision: Revision, error: AgentError) -> None:
        """A worker of this revision died, hung or did not start."""
        if self.active and self.is_new(revision):
            self._condemn(f"crashed. {summary_of(error)}")

    async def save(self) -> None:
        """Counts that can't be stored cost only the evidence, at the next restart."""
        if self._unsaved:
            self._unsaved = False
            with contextlib.suppress(AgentError):
                counts = [astuple(self.new), astuple(self.old)]
                await self._store.save_rollout_counts(self._name, self.rollout, counts)

    async def _save_soon(self) -> None:
        await asyncio.sleep(_SAVE_DELAY)
        await self.save()

    def _condemn(self, fault: str) -> None:
        action = "dropped the canary" if self.rollout.canary else "rolled back the upgrade to"
        self.verdict = f"PAR {action} {self.new_version}: it {fault}"
        self._on_verdict(self.verdict)
