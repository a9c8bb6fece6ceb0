"""What a worker tells the supervisor about a run, over its link."""

from collections.abc import Mapping

from par_supervisor.agents.fleet import Fleet
from par_supervisor.bodies import LARGE
from par_supervisor.features.runs.attempt import Attempt
from par_supervisor.features.runs.changes import Changes, run_ended
from par_supervisor.features.runs.journal import Journal
from par_supervisor.features.runs.model import RunState, RunUsage
from par_supervisor.features.runs.queries import Queries
from par_supervisor.features.runs.values import from_worker
from par_supervisor.workers.worker import Worker
from par_wire import messages
from par_wire.messages import LARGEST_EVENT, LARGEST_VALUE


class Reports:
    def __init__(self, attempts: Mapping[str, Attempt], journal: Journal, queries: Queries) -> None:
        self._attempts = attempts
        self._journal = journal
        self._queries = queries

    def attach(self, fleet: Fleet) -> None:
        fleet.answer(messages.RunBegin, lambda worker, m: self._attempt(worker, m.key).begin())
        fleet.answer(messages.RunRecord, self._record)
        fleet.answer(messages.RunWait, self._wait)
        fleet.answer(messages.RunUsage, self._usage)
        fleet.answer(messages.RunEnded, self._ended)

    def _attempt(self, worker: Worker, key: str) -> Attempt:
        attempt = self._attempts.get(key)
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
