"""What a worker tells the supervisor about a run, over its link."""

import asyncio
from collections.abc import Callable, Mapping
from typing import Any

from pydantic_core import from_json, to_json

from par_supervisor.processes.worker import WorkerProcess
from par_supervisor.runs.attempt import Attempt
from par_supervisor.runs.changes import Changes
from par_supervisor.runs.journal import Journal
from par_supervisor.runs.model import UNDER_WAY, RunState, RunUsage
from par_supervisor.runs.queries import Queries
from par_worker.errors import AgentError
from par_worker.link import Handler
from par_worker.run import LARGEST_EVENT, LARGEST_VALUE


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
                raise _run_ended()
            return await method(attempt, value)

        return handle

    async def _begin(self, attempt: Attempt, _: None) -> dict[str, Any]:
        return await attempt.begin()

    async def _event(self, attempt: Attempt, event: Any) -> None:
        data = as_json(event, 2 * LARGEST_EVENT)
        await self._write(attempt, lambda changes: changes.add_event(attempt.seq, "event", data))

    async def _item(self, attempt: Attempt, item: Any) -> None:
        """Writes keep their order, so all items are on disk before the run's end is."""
        data = as_json(item, 2 * LARGEST_EVENT)
        written = self._write(attempt, lambda c: c.add_event(attempt.seq, "item", data))
        await attempt.items.add(written)

    async def _save(self, attempt: Attempt, checkpoint: Any) -> None:
        data = as_json(checkpoint, LARGEST_VALUE)
        await self._write(attempt, lambda changes: changes.put(attempt.seq, "checkpoint", data))

    async def _pause(self, attempt: Attempt, event: Any) -> None:
        data = as_json(event, 2 * LARGEST_EVENT)
        await self._write(attempt, lambda c: c.move(attempt.seq, RunState.PAUSED, pause=data))

    async def _wait(self, attempt: Attempt, _: None) -> bool:
        """Whether the run is still in step mode, once it is resumed."""
        await attempt.resumed.wait()
        row = self._queries.by_seq(attempt.seq)
        if row is None or row["state"] != RunState.RUNNING:
            raise _run_ended()
        return bool(row["step"])

    async def _usage(self, attempt: Attempt, usage: Any) -> None:
        """Taken after a cancel too: those tokens were spent."""
        text = RunUsage.model_validate(usage).model_dump_json()
        await self._journal.write(lambda changes: changes.update(attempt.seq, usage=text))

    async def _ended(self, attempt: Attempt, _: None) -> None:
        attempt.over.set()

    def _write(self, attempt: Attempt, change: Callable[[Changes], object]) -> asyncio.Future[None]:
        def while_under_way(changes: Changes) -> None:
            row = changes.row(attempt.seq)
            if row is None or row["state"] not in UNDER_WAY:
                raise _run_ended()
            change(changes)

        return self._journal.write(while_under_way)


def as_json(value: Any, limit: int) -> bytes:
    """Only what can be read and sent on again is stored."""
    try:
        data = to_json(value, inf_nan_mode="null")
        from_json(data, cache_strings=False)
    except ValueError as error:
        message = f"This can't be stored as JSON: {str(error)[:200]}."
        raise AgentError("invalid_input", message, 422) from None
    if len(data) > limit:
        message = f"This is {len(data):,} bytes of JSON, and the limit is {limit:,}. Send less."
        raise AgentError("too_large", message, 413)
    return data


def _run_ended() -> AgentError:
    return AgentError("run_ended", "This run has ended, and takes nothing more.", 409)
