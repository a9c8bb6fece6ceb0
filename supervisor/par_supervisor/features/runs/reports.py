"""What a worker tells the supervisor about a run, over its link."""

import asyncio
from collections.abc import Callable, Mapping
from typing import Any

from par_supervisor.bodies import LARGE
from par_supervisor.features.runs.attempt import Attempt
from par_supervisor.features.runs.changes import Changes, run_ended
from par_supervisor.features.runs.journal import Journal
from par_supervisor.features.runs.model import RunState, RunUsage
from par_supervisor.features.runs.queries import Queries
from par_supervisor.features.runs.values import from_worker
from par_supervisor.workers.worker import WorkerProcess
from par_wire.link import LARGEST_EVENT, LARGEST_VALUE, Handler


class Reports:
    def __init__(self, attempts: Mapping[str, Attempt], journal: Journal, queries: Queries) -> None:
        self._attempts = attempts
        self._journal = journal
        self._queries = queries

    def handlers(self) -> dict[str, Handler]:
        methods: dict[str, Handler] = {
            "run_begin": self._begin,
            "run_event": self._event,
            "run_item": self._item,
            "run_save": self._save,
            "run_pause": self._pause,
            "run_wait": self._wait,
            "run_usage": self._usage,
            "run_ended": self._ended,
        }
        return {name: self._for_own_attempt(method) for name, method in methods.items()}

    def _for_own_attempt(self, method: Handler) -> Handler:
        async def handle(worker: WorkerProcess, key: str, value: Any) -> Any:
            attempt = self._attempts.get(key)
            if attempt is None or attempt.worker is not worker:
                raise run_ended()
            return await method(attempt, value)

        return handle

    async def _begin(self, attempt: Attempt, _: None) -> dict[str, Any]:
        return await attempt.begin()

    async def _event(self, attempt: Attempt, event: Any) -> None:
        data = await from_worker(event, 2 * LARGEST_EVENT)
        await self._write(attempt, lambda c: c.add_events(attempt.seq, "event", [data]), data)

    async def _item(self, attempt: Attempt, item: Any) -> None:
        await attempt.items.add(await from_worker(item, 2 * LARGEST_EVENT))

    async def _save(self, attempt: Attempt, checkpoint: Any) -> None:
        data = await from_worker(checkpoint, LARGEST_VALUE)
        await self._write(attempt, lambda c: c.put(attempt.seq, "checkpoint", data), data)

    async def _pause(self, attempt: Attempt, event: Any) -> None:
        data = await from_worker(event, 2 * LARGEST_EVENT)
        await self._write(attempt, lambda c: c.move(attempt.seq, RunState.PAUSED, pause=data), data)

    async def _wait(self, attempt: Attempt, _: None) -> bool:
        """Whether the run is still in step mode, once it is resumed."""
        await attempt.resumed.wait()
        row = self._queries.by_seq(attempt.seq)
        if row is None or row["state"] != RunState.RUNNING:
            raise run_ended()
        return bool(row["step"])

    async def _usage(self, attempt: Attempt, usage: Any) -> None:
        """Taken after a cancel too: those tokens were spent."""
        text = RunUsage.model_validate(usage).model_dump_json()
        await self._journal.write(lambda changes: changes.update(attempt.seq, usage=text))

    async def _ended(self, attempt: Attempt, _: None) -> None:
        attempt.over.set()

    def _write(
        self, attempt: Attempt, change: Callable[[Changes], object], data: bytes
    ) -> asyncio.Future[None]:
        def while_under_way(changes: Changes) -> None:
            changes.require_under_way(attempt.seq)
            change(changes)

        return self._journal.write(while_under_way, large=len(data) > LARGE)
