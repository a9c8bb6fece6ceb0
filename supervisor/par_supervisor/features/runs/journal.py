"""Writes changes of runs through the store's writer, and announces them once they are on disk."""

import asyncio
import logging
import sqlite3
from collections.abc import Callable
from functools import partial
from typing import TypeVar

from par_supervisor.features.runs.changes import Changes
from par_supervisor.store.writer import StorageFailed, Writer

T = TypeVar("T")
RETRY_AFTER = 1.0
log = logging.getLogger("par")


class Journal:
    def __init__(self, writer: Writer, event_budget: int) -> None:
        self.on_commit: list[Callable[[Changes], None]] = []
        # Each writes a stream's buffered items. They run before any other write, to keep the order.
        self.held_back: set[Callable[[], None]] = set()
        self._writer = writer
        self._event_budget = event_budget
        self._uncommitted: Changes | None = None
        writer.after_group.append(self._announce)

    def write(self, change: Callable[[Changes], T], *, large: bool = False) -> asyncio.Future[T]:
        """As `Writer.write`."""
        held, self.held_back = self.held_back, set()
        for write_now in held:
            write_now()
        return self._writer.write(partial(self._apply, change), large=large)

    async def write_with_retry(self, change: Callable[[Changes], T], *, large: bool = False) -> T:
        """Try until the disk takes it. For changes that no caller could send again."""
        while True:
            try:
                return await self.write(change, large=large)
            except StorageFailed:
                await asyncio.sleep(RETRY_AFTER)

    def _apply(self, change: Callable[[Changes], T], db: sqlite3.Connection) -> T:
        changes = self._uncommitted = self._uncommitted or Changes(db, self._event_budget)
        moves = len(changes.moves)
        try:
            return change(changes)
        except Exception:
            del changes.moves[moves:]
            raise

    def _announce(self, committed: bool) -> None:
        changes, self._uncommitted = self._uncommitted, None
        if changes is None or not committed:
            return
        for listener in self.on_commit:
            try:
                listener(changes)
            except Exception:
                log.exception("A listener to runs failed")
