"""Deletes ended runs, oldest first: past their age, their number, or the store's size."""

import asyncio
import contextlib
import time

from par_supervisor.runs.changes import Changes
from par_supervisor.runs.journal import Journal
from par_supervisor.settings import Settings

# Small, as the event loop waits for the statements.
_BATCH = 100
_BATCH_BYTES = 4 * 2**20
_REST = 0.5
_LONGEST_WAIT = 60.0


class Retention:
    def __init__(self, journal: Journal, settings: Settings) -> None:
        self._journal = journal
        self._settings = settings
        self._grown = asyncio.Event()
        journal.on_commit.append(self._note)

    async def run(self) -> None:
        while True:
            self._grown.clear()
            while await self._journal.insist(self._delete_some):
                pass
            await asyncio.sleep(_REST)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(min(self._settings.run_retention, _LONGEST_WAIT)):
                    await self._grown.wait()

    def _note(self, changes: Changes) -> None:
        if changes.moves:
            self._grown.set()

    def _delete_some(self, changes: Changes) -> bool:
        """Whether it deleted any."""
        settings, db = self._settings, changes.db
        (ended,) = db.execute(
            "SELECT total(runs) FROM run_counts WHERE state NOT IN ('queued', 'running', 'paused')"
        ).fetchone()
        expired, size_before, deleted = (
            time.time() - settings.run_retention,
            changes.store_size(),
            0,
        )
        oldest = (
            "SELECT seq, finished, agent FROM runs WHERE finished IS NOT NULL"
            " ORDER BY finished LIMIT ?"
        )
        for seq, finished, agent in db.execute(oldest, (_BATCH,)).fetchall():
            size = changes.store_size()
            if size_before - size > _BATCH_BYTES or (
                finished > expired
                and ended - deleted <= settings.max_stored_runs
                and size <= settings.max_run_storage
            ):
                break
            db.execute("DELETE FROM runs WHERE seq = ?", (seq,))
            # A removed agent's would otherwise stay for ever.
            db.execute("DELETE FROM run_counts WHERE agent = ? AND runs = 0", (agent,))
            deleted += 1
        return deleted > 0
