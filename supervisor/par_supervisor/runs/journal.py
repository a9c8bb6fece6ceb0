"""Writes runs to disk in groups, so that neither their rate nor the event loop waits on fsync."""

import asyncio
import logging
import sqlite3
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

from par_supervisor.errors import storage_failure
from par_supervisor.runs.changes import Changes
from par_supervisor.store.database import open_database
from par_worker.errors import AgentError

T = TypeVar("T")
_Write = tuple[Callable[[Changes], Any], asyncio.Future[Any]]
_LARGEST_GROUP = 256
RETRY_AFTER = 1.0
log = logging.getLogger("par")


class StorageFailed(AgentError):
    """Nothing of the write was kept."""


class Journal:
    """The statements run on the loop, in the order given. Only the commit runs in a thread."""

    def __init__(self, path: Path, event_budget: int) -> None:
        self.on_commit: list[Callable[[Changes], None]] = []
        # Each writes what it has kept back. They go ahead of any other write, to keep the order.
        self.held_back: set[Callable[[], None]] = set()
        self._db = open_database(path, any_thread=True)
        self._db.row_factory = sqlite3.Row
        self._db.execute("PRAGMA temp_store = MEMORY")  # Savepoints would otherwise use /tmp.
        self._event_budget = event_budget
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="runs-commit")
        self._waiting: list[_Write] = []
        self._writer: asyncio.Task[None] | None = None
        self._failing = False

    def write(self, change: Callable[[Changes], T]) -> asyncio.Future[T]:
        """Its result, once on disk. It is written even if nobody waits; not if it raises."""
        held, self.held_back = self.held_back, set()
        for write_now in held:
            write_now()
        done: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._waiting.append((change, done))
        if self._writer is None or self._writer.done():
            self._writer = asyncio.create_task(self._write_all())
        return done

    async def insist(self, change: Callable[[Changes], T]) -> T:
        """For what no caller could send again: wait until the disk takes it."""
        while True:
            try:
                return await self.write(change)
            except StorageFailed:
                await asyncio.sleep(RETRY_AFTER)

    async def close(self) -> None:
        if self._writer is not None:
            await self._writer
        self._thread.shutdown()
        self._db.close()

    async def _write_all(self) -> None:
        while self._waiting:
            group, self._waiting = self._waiting[:_LARGEST_GROUP], self._waiting[_LARGEST_GROUP:]
            changes = Changes(self._db, self._event_budget)
            try:
                self._db.execute("BEGIN IMMEDIATE")
                outcomes = [self._apply(change, changes) for change, _ in group]
                await asyncio.get_running_loop().run_in_executor(self._thread, self._db.commit)
            except sqlite3.Error as error:
                self._db.rollback()
                outcomes = [self._failure(error) for _ in group]
            else:
                self._failing = False
                self._announce(changes)
            for (_, done), outcome in zip(group, outcomes, strict=True):
                if done.cancelled():
                    continue
                if isinstance(outcome, Exception):
                    done.set_exception(outcome)
                else:
                    done.set_result(outcome)

    def _apply(self, change: Callable[[Changes], Any], changes: Changes) -> Any:
        moves = len(changes.moves)
        self._db.execute("SAVEPOINT change")
        try:
            outcome = change(changes)
        except sqlite3.OperationalError:
            raise  # SQLite may have rolled the whole group back.
        except Exception as error:
            self._db.execute("ROLLBACK TO change")
            del changes.moves[moves:]
            outcome = error
        self._db.execute("RELEASE change")
        return outcome

    def _announce(self, changes: Changes) -> None:
        for listener in self.on_commit:
            try:
                listener(changes)
            except Exception:
                log.exception("A listener to runs failed")

    def _failure(self, error: sqlite3.Error) -> StorageFailed:
        known = error if isinstance(error, sqlite3.OperationalError) else OSError(str(error))
        cause = storage_failure(known)
        if not self._failing:
            log.error("Runs can't be stored. %s", cause.message)
        self._failing = True
        return StorageFailed(cause.code, cause.message, cause.status)
