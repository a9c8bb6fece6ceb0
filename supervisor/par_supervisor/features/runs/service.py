"""Starts, reads, follows, answers, cancels and resumes runs, for the API and for other features."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, Callable, Sequence
from typing import Any
from weakref import WeakValueDictionary

from par_supervisor.api.dependencies import Services
from par_supervisor.bodies import LARGE
from par_supervisor.core.pending import only_waits_from_here
from par_supervisor.core.pod import runs_refused
from par_supervisor.features.runs import steps
from par_supervisor.features.runs.answers import Answers
from par_supervisor.features.runs.callbacks import Callbacks, callback_host
from par_supervisor.features.runs.changes import Changes, lack_of_room
from par_supervisor.features.runs.idempotency import Claim
from par_supervisor.features.runs.journal import Journal
from par_supervisor.features.runs.model import (
    RESUMABLE,
    Halt,
    Run,
    RunEvent,
    RunState,
    RunUsage,
    Submission,
    check_still_allowed,
)
from par_supervisor.features.runs.queries import Queries
from par_supervisor.features.runs.values import LARGEST_METADATA, as_json
from par_supervisor.store.audit import Action, record
from par_wire.errors import AgentError


class Runs:
    def __init__(self, services: Services, journal: Journal, queries: Queries) -> None:
        # Each is given the agent's name and the new state, once a change of state is on disk.
        self.listeners: list[Callable[[str, RunState], None]] = []
        self.queries = queries
        self.callbacks = Callbacks(journal, queries, services.settings, services.access.policy)
        self._fleet = services.fleet
        self._policy = services.access.policy
        self._journal = journal
        self._answers = Answers(self._policy, journal, queries)
        self._settings = services.settings
        self._news: WeakValueDictionary[int, asyncio.Event] = WeakValueDictionary()
        self._following = True
        journal.on_commit.append(self._announce)

    def add_usage(self, seq: int, usage: RunUsage, *, own: bool) -> None:
        """Adds what a run or one of its callees has spent. It is stored before the run's end is."""
        column = "usage" if own else "callee_usage"

        def add(changes: Changes) -> None:
            if row := changes.row(seq):
                changes.update(seq, **{column: usage.added_to(row[column]).model_dump_json()})

        # The writer logs a failure, and the ledger has the amount in any case.
        self._journal.write(add).add_done_callback(asyncio.Future.exception)

    async def submit(self, new: Submission, idempotency_key: str | None = None) -> Run:
        self._policy.check_call(new.principal, new.agent)
        self._fleet.get(new.agent).catalogue.public_export(new.export)
        as_json(new.metadata, LARGEST_METADATA)
        request = [new.agent, new.export, new.step, new.metadata]
        if new.callback_url is not None:
            callback_host(new.callback_url, self._settings.allow_callback)
            request.append(new.callback_url)
        claim = await Claim.of(new.principal, idempotency_key, request, new.input)
        return (await self.submit_together([new], claim))[0]

    async def submit_together(self, new: Sequence[Submission], claim: Claim | None) -> list[Run]:
        """All are stored, or none. One whose agent has no room is stored as failed, unless all are.

        So a stuck subscriber holds up no other, and its messages can be resumed later.
        """
        if (pod := self._settings.pod) and pod.replica:
            raise runs_refused(pod)

        def add(changes: Changes) -> list[Any]:
            seqs: Sequence[int] = claim.earlier_runs(changes) if claim else []
            if not seqs:
                seqs = self._add(changes, new)
                if claim:
                    claim.record(changes, seqs)
            return [changes.row(seq) for seq in seqs]

        large = sum(len(each.input) for each in new) > LARGE
        return [self.queries.view(row) for row in await self._journal.write(add, large=large)]

    def get(self, run_id: str, viewer: str | None = None) -> Run:
        """A large output or pause is left out. `load` gives it."""
        return self.queries.view(self._row(run_id, viewer))

    def get_as_approver_too(self, run_id: str, viewer: str) -> Run:
        """As `get`. An approver also sees a run while it waits for their answer."""
        row = self._row(run_id)
        if self._policy.may_answer(viewer, row["principal"], row["agent"], "approver"):
            run = self.queries.view(row)
            if any(wait.by == "approver" for wait in run.waits):
                return self.as_seen_by(run, viewer)
        return self.get(run_id, viewer)

    def as_seen_by(self, run: Run, viewer: str) -> Run:
        whole = self._policy.may_read_run(viewer, run.principal, run.agent)
        return run if whole else run.for_approver()

    def steps(self, run_id: str, viewer: str, after: int, limit: int) -> steps.StepPage:
        return steps.page(self.queries, self._row(run_id, viewer)["seq"], after, limit)

    def check_visible(self, run_id: str, viewer: str) -> None:
        self._row(run_id, viewer)

    def size_of(self, run_id: str, name: str) -> int:
        """Of its input, output or pause. 0 if it has none, or is gone."""
        row = self.queries.by_id(run_id)
        return self.queries.size(row["seq"], name) if row else 0

    async def load(self, run_id: str, name: str) -> bytes:
        """That value, as JSON. The caller's lease must cover its size."""
        row = self.queries.by_id(run_id)
        return await self.queries.load(row["seq"], name) if row else b""

    async def follow(
        self, run_id: str, after: int = 0, halt: Halt = Halt.NOTHING
    ) -> AsyncGenerator[Sequence[RunEvent], None]:
        """The events after this one, in batches, until the run ends or the supervisor stops."""
        seq = self._row(run_id)["seq"]
        only_waits_from_here()
        while True:
            news = self._news.setdefault(seq, asyncio.Event())
            # Read first: the last event and the end are one commit, which may come in between.
            row = self.queries.by_seq(seq)
            if events := self.queries.events(seq, after):
                yield events
                after = events[-1].id
                await asyncio.sleep(0)
            elif row is None or not self._following or self._has_stopped(row, halt):
                return
            else:
                await news.wait()

    async def until_ended(self, run_id: str, halt: Halt = Halt.NOTHING) -> None:
        with contextlib.suppress(AgentError):  # It ended so long ago that it is gone.
            await anext(self.follow(run_id, 2**62, halt), None)

    async def cancel(self, run_id: str, viewer: str | None = None) -> Run:
        seq = self._to_steer(run_id, viewer)

        def cancel(changes: Changes) -> None:
            row = changes.row(seq)
            if row and not RunState(row["state"]).ended:
                _audit(changes, viewer, "run.cancel", row)
            changes.move(seq, RunState.CANCELLED)

        await self._journal.write(cancel)
        run = self.get(run_id)
        if run.state is not RunState.CANCELLED:
            message = f"This run has already ended as {run.state}, so there is nothing to cancel."
            raise AgentError("run_ended", message, 409)
        return run

    async def resume(
        self,
        run_id: str,
        viewer: str | None = None,
        *,
        step: bool | None = None,
        pause_id: int | None = None,
    ) -> Run:
        seq = self._to_steer(run_id, viewer)

        def resume(changes: Changes) -> Any:
            row = changes.row(seq) or _unknown(run_id)
            check_still_allowed(row, self._policy)
            if pause_id is not None and pause_id != Queries(changes.db).pause_id(row):
                raise AgentError(
                    "precondition_failed", "The run has already gone on from that pause.", 412
                )
            stepping = row["step"] if step is None else step
            if row["state"] == RunState.PAUSED:
                changes.move(seq, RunState.RUNNING, step=stepping)
            elif row["state"] in RESUMABLE:
                if refusal := lack_of_room(changes, row["agent"], self._settings):
                    raise refusal
                steps.retake(changes, seq)
                changes.move(seq, RunState.QUEUED, step=stepping, retries=0, not_before=0)
            else:
                message = (
                    f"This run is {row['state']}. Only one that is paused, interrupted or failed "
                    "can be resumed."
                )
                if row["state"] == RunState.WAITING:
                    message += " To answer its question: par-supervisor runs answer RUN_ID JSON"
                raise AgentError("not_resumable", message, 409)
            _audit(changes, viewer, "run.resume", row)
            return changes.row(seq)

        return self.queries.view(await self._journal.write(resume))

    async def answer(
        self, run_id: str, viewer: str, value: Any, name: str | None, question: int | None = None
    ) -> Run:
        """`name` or `question`, an id, says which one, if several are open."""
        row = self._row(run_id)
        approves = self._policy.may_answer(viewer, row["principal"], row["agent"], "approver")
        if not (approves and self._answers.has_asked_approver(row)):
            self.check_visible(run_id, viewer)
        await self._answers.take(row, viewer, value, name, question)
        return self.as_seen_by(self.get(run_id), viewer)

    async def move(self, run_id: str, by: str) -> Run:
        """Let a run that began on an earlier version go on with the present one."""
        seq = self._row(run_id)["seq"]

        def move(changes: Changes) -> None:
            row = changes.row(seq) or _unknown(run_id)
            if (state := row["state"]) not in (RunState.QUEUED, RunState.WAITING):
                message = f"This run is {state}. Only one that is waiting or queued can be moved."
                raise AgentError("not_movable", message, 409)
            changes.update(seq, digest=None)
            _audit(changes, by, "run.move", row)

        await self._journal.write(move)
        return self.get(run_id)

    def end_following(self) -> None:
        self._following = False
        self.wake_followers()

    def wake_followers(self) -> None:
        """Have them read the store again, which after a reload another process writes."""
        for news in list(self._news.values()):
            news.set()
        self._news.clear()

    def _has_stopped(self, row: Any, halt: Halt) -> bool:
        if row["state"] != RunState.WAITING or halt is Halt.NOTHING:
            return RunState(row["state"]).ended
        return halt is Halt.WAIT or self.queries.view(row).has_question

    def _add(self, changes: Changes, new: Sequence[Submission]) -> Sequence[int]:
        for submission in new:
            self._fleet.get(submission.agent)  # It may have been removed while this waited.
        refusals = [lack_of_room(changes, each.agent, self._settings) for each in new]
        if refusals and refusals[0] and all(refusals):
            raise refusals[0]
        seqs = [changes.add(submission) for submission in new]
        for seq, refusal in zip(seqs, refusals, strict=True):
            if refusal:
                changes.move(seq, RunState.FAILED, refusal)
        return seqs

    def _row(self, run_id: str, viewer: str | None = None) -> Any:
        row = self.queries.by_id(run_id) or _unknown(run_id)
        if viewer is None or self._policy.may_read_run(viewer, row["principal"], row["agent"]):
            return row
        self._policy.check_token(viewer)
        return _unknown(run_id)

    def _to_steer(self, run_id: str, viewer: str | None) -> int:
        row = self._row(run_id, viewer)
        if viewer and not self._policy.may_see_run(viewer, row["principal"], row["agent"]):
            message = "Only whoever started a run, or an admin, can cancel or resume it."
            raise AgentError("forbidden", message, 403)
        return int(row["seq"])

    def _announce(self, changes: Changes) -> None:
        for seq in changes.touched:
            if news := self._news.pop(seq, None):
                news.set()
        for _, agent, state in changes.moves:
            for listener in self.listeners:
                listener(agent, state)


def _audit(changes: Changes, by: str | None, action: str, row: Any) -> None:
    """`by` is None when PAR ends a run whose caller has left, which is no one's change."""
    if by is not None:
        record(changes.db, Action(by, action, row["agent"], {"run": row["id"]}))


def _unknown(run_id: str) -> Any:
    message = f"There is no run {run_id[:100]!r}, or not any more. See: par-supervisor runs list"
    raise AgentError("unknown_run", message, 404)
