"""What a worker tells the supervisor about a run, over its link."""

import math
from functools import partial

from par_supervisor.agents.fleet import Fleet
from par_supervisor.bodies import LARGE
from par_supervisor.features.runs import endings, steps, waits
from par_supervisor.features.runs.answers import check_schema
from par_supervisor.features.runs.attempt import Attempt
from par_supervisor.features.runs.changes import Changes, run_ended
from par_supervisor.features.runs.dispatcher import Dispatcher
from par_supervisor.features.runs.failures import stopped_by
from par_supervisor.features.runs.journal import Journal
from par_supervisor.features.runs.model import RunState, RunUsage
from par_supervisor.features.runs.queries import Queries
from par_supervisor.features.runs.values import from_worker
from par_supervisor.workers.worker import Worker
from par_wire import messages
from par_wire.errors import AgentError, result_too_large
from par_wire.messages import LARGEST_EVENT, LARGEST_VALUE


class Reports:
    def __init__(self, dispatcher: Dispatcher, journal: Journal, queries: Queries) -> None:
        self._dispatcher = dispatcher
        self._journal = journal
        self._queries = queries

    def attach(self, fleet: Fleet) -> None:
        fleet.answer(messages.RunBegin, lambda worker, m: self._attempt(worker, m.key).begin())
        fleet.answer(messages.RunRecord, self._record)
        fleet.answer(messages.RunWait, self._wait)
        fleet.answer(messages.RunUsage, self._usage)
        fleet.answer(messages.RunEnded, self._ended)
        fleet.answer(messages.RunHistory, self._history)
        fleet.answer(messages.RunStep, self._step)
        fleet.answer(messages.RunSuspend, self._suspend)
        fleet.answer(messages.RunRetake, self._retake)

    def _attempt(self, worker: Worker, key: str) -> Attempt:
        attempt = self._dispatcher.by_key.get(key)
        if attempt is None or attempt.worker is not worker:
            raise run_ended()
        return attempt

    async def _record(self, worker: Worker, message: messages.RunRecord) -> None:
        attempt, kind = self._attempt(worker, message.key), message.kind
        limit = LARGEST_VALUE if kind == "checkpoint" else 2 * LARGEST_EVENT
        data = await from_worker(message.value, limit)

        def store(changes: Changes) -> None:
            changes.require_under_way(attempt.seq)
            if kind == "event":
                changes.add_events(attempt.seq, kind, [data])
            elif kind == "pause":
                changes.move(attempt.seq, RunState.PAUSED, pause=data)
            else:
                changes.put(attempt.seq, kind, data)

        if kind == "item":
            await attempt.items.add(data)
        else:
            await self._journal.write(store, large=len(data) > LARGE)

    async def _wait(self, worker: Worker, message: messages.RunWait) -> bool:
        attempt = self._attempt(worker, message.key)
        await attempt.resumed.wait()
        row = self._queries.by_seq(attempt.seq)
        if row is None or row["state"] != RunState.RUNNING:
            raise run_ended()
        return bool(row["step"])

    async def _usage(self, worker: Worker, message: messages.RunUsage) -> None:
        """Taken after a cancel too: those tokens were spent."""
        seq = self._attempt(worker, message.key).seq
        text = RunUsage.model_validate(message.usage).model_dump_json()
        await self._journal.write(lambda changes: changes.update(seq, usage=text))

    async def _ended(self, worker: Worker, message: messages.RunEnded) -> None:
        self._attempt(worker, message.key).over.set()

    async def _history(self, worker: Worker, message: messages.RunHistory) -> bytes:
        return steps.history(self._queries, self._attempt(worker, message.key).seq, message.after)

    async def _step(self, worker: Worker, step: messages.RunStep) -> bool:
        attempt = self._attempt(worker, step.key)
        if len(step.value) > LARGEST_VALUE:
            raise result_too_large(LARGEST_VALUE)
        stopping = attempt.durable and (self._dispatcher.closing or worker.stop_by < math.inf)
        if stopping and step.form == "error":
            # The stop may be its cause, as when the agent that it called was stopped first.
            attempt.stop(stopped_by(worker.reason, attempt.agent.name))
            raise run_ended()
        add = partial(steps.add_step, seq=attempt.seq, step=step)
        await self._journal.write_with_retry(add, large=len(step.value) > LARGE)
        return stopping

    async def _suspend(self, worker: Worker, message: messages.RunSuspend) -> None:
        attempt = self._attempt(worker, message.key)
        for wait in message.waits:
            if not 0 <= (wait.seconds or 0) <= messages.LONGEST_WAIT:
                raise AgentError("invalid_input", f"{wait.seconds} s is no time to wait.", 422)
            if wait.by:
                await check_schema(wait.schema, wait.name)
        store = partial(waits.suspend, seq=attempt.seq, waits=message.waits, go_on=message.go_on)
        await self._journal.write_with_retry(store)
        attempt.stop(endings.Suspended())

    async def _retake(self, worker: Worker, message: messages.RunRetake) -> None:
        seq, positions = self._attempt(worker, message.key).seq, message.positions
        await from_worker(positions, LARGEST_VALUE)
        mark = partial(steps.mark_to_retake, seq=seq, positions=positions)
        await self._journal.write_with_retry(mark, large=len(positions) > LARGE)
