"""The database's one writer. It commits in groups, in a thread, so the loop waits for no fsync."""

import asyncio
import logging
import sqlite3
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from par_supervisor.core.errors import storage_failure
from par_supervisor.store.database import open_database
from par_wire.errors import AgentError

T = TypeVar("T")
_LARGEST_GROUP = 256
log = logging.getLogger("par")


class StorageFailed(AgentError):
    """Nothing of the write was kept."""


class _Write(NamedTuple):
    change: Callable[[sqlite3.Connection], Any]
    large: bool
    done: asyncio.Future[Any]


class Writer:
    """Changes are applied in the order given. One that raises leaves no trace.

    Their statements run on the loop, since a thread would wait for the GIL after each. Only a
    `large` change, one that writes or deletes much, runs in the thread. It must use nothing that
    belongs to the loop, such as the connection for reading.
    """

    def __init__(self, path: Path, *, migrate: bool = True) -> None:
        # Each is told whether a group was committed, before anyone who waits for a write hears.
        self.after_group: list[Callable[[bool], None]] = []
        self._db = open_database(path, any_thread=True, migrate=migrate)
        self._db.row_factory = sqlite3.Row
        self._db.execute("PRAGMA temp_store = MEMORY")  # Savepoints would otherwise use /tmp.
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="store-writer")
        self._waiting: list[_Write] = []
        self._writing: asyncio.Task[None] | None = None
        self._failing = False
        self._released = False

    @property
    def is_idle(self) -> bool:
        return self._writing is None or self._writing.done()

    def release(self) -> None:
        """After a reload, only the successor writes."""
        self._released = True

    def write(
        self, change: Callable[[sqlite3.Connection], T], *, large: bool = False
    ) -> asyncio.Future[T]:
        """The change's result, once on disk. It is written even if nobody waits for it."""
        done: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        if self._released:
            message = "PAR was reloaded during this request, and nothing was stored. Try again."
            done.set_exception(StorageFailed("unavailable", message, 503))
            return done
        self._waiting.append(_Write(change, large, done))
        if self.is_idle:
            self._writing = asyncio.create_task(self._write_all())
        return done

    async def close(self) -> None:
        if self._writing is not None:
            await self._writing
        self._thread.shutdown()
        self._db.close()

    async def _write_all(self) -> None:
        while self._waiting:
            group, self._waiting = self._waiting[:_LARGEST_GROUP], self._waiting[_LARGEST_GROUP:]
            await self._write_group(group)

    async def _write_group(self, group: list[_Write]) -> None:
        loop = asyncio.get_running_loop()
        try:
            self._db.execute("BEGIN IMMEDIATE")
            outcomes = [
                await loop.run_in_executor(self._thread, self._apply, write.change)
                if write.large
                else self._apply(write.change)
                for write in group
            ]
            await loop.run_in_executor(self._thread, self._db.commit)
            self._failing = False
        except sqlite3.Error as error:
            self._db.rollback()
            outcomes = [self._failure(error) for _ in group]
        for listener in self.after_group:
            listener(not self._failing)
        for write, outcome in zip(group, outcomes, strict=True):
            if write.done.cancelled():
                continue
            if isinstance(outcome, Exception):
                write.done.set_exception(outcome)
            else:
                write.done.set_result(outcome)

    def _apply(self, change: Callable[[sqlite3.Connection], Any]) -> Any:
        self._db.execute("SAVEPOINT change")
        try:
            outcome = change(self._db)
        except Exception as error:
            # A full, failing or damaged store: SQLite may have rolled the whole group back.
            if type(error) in (sqlite3.OperationalError, sqlite3.DatabaseError):
                raise
            self._db.execute("ROLLBACK TO change")
            outcome = error
        self._db.execute("RELEASE change")
        return outcome

    def _failure(self, error: sqlite3.Error) -> StorageFailed:
        cause = storage_failure(error)
        if not self._failing:
            log.error("Nothing can be stored. %s", cause.message)
        self._failing = True
        return StorageFailed(cause.code, cause.message, cause.status)
