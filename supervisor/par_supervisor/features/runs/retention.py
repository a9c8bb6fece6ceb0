"""Deletes ended runs: those past their age, and the oldest of whichever agent has the most.

So an agent that passes the limit on their number or size loses its own runs, not its neighbours'.
"""

import asyncio
import contextlib
import time
from functools import partial
from itertools import accumulate
from typing import Any

from par_supervisor.core.settings import Settings
from par_supervisor.features.runs.changes import Changes
from par_supervisor.features.runs.journal import Journal

# Small, as the event loop waits for the statements.
_BATCH = 100
_BATCH_BYTES = 4 * 2**20
_SHARES = """
    SELECT agent, sum(runs), sum(bytes) FROM run_counts
    WHERE state NOT IN ('queued', 'running', 'paused', 'waiting') AND runs > 0 GROUP BY agent
"""
_OLDEST = "SELECT seq, agent, size, finished FROM runs WHERE {} ORDER BY finished LIMIT ?"
# One large result can make its agent the one that has the most, and its caller has yet to read it.
_TIME_TO_FETCH = 60.0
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
            while doomed := await self._journal.write_with_retry(self._choose):
                large = sum(run["size"] for run in doomed) > _BATCH_BYTES
                await self._journal.write_with_retry(partial(_delete, doomed=doomed), large=large)
            await asyncio.sleep(_REST)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(min(self._settings.run_retention, _LONGEST_WAIT)):
                    await self._grown.wait()

    def _note(self, changes: Changes) -> None:
        if changes.moves:
            self._grown.set()

    def _choose(self, changes: Changes) -> list[Any]:
        """The next few to delete."""
        settings, db = self._settings, changes.db
        expiry = time.time() - settings.run_retention
        if expired := db.execute(_OLDEST.format("finished <= ?"), (expiry, _BATCH)).fetchall():
            return _first(expired, _BATCH, _BATCH_BYTES)
        shares = db.execute(_SHARES).fetchall()
        extra_runs = sum(runs for _, runs, _ in shares) - settings.max_stored_runs
        extra_bytes = sum(size for _, _, size in shares) - settings.max_run_storage
        if extra_bytes > 0:
            agent = max(shares, key=lambda share: share[2])[0]
            most = _BATCH, min(extra_bytes, _BATCH_BYTES)
        elif extra_runs > 0:
            agent = max(shares, key=lambda share: share[1])[0]
            most = min(extra_runs, _BATCH), _BATCH_BYTES
        else:
            return []
        of_agent = _OLDEST.format("agent = ? AND finished IS NOT NULL")
        oldest = db.execute(of_agent, (agent, _BATCH + 1)).fetchall()
        could_fit = oldest and oldest[-1]["size"] <= settings.max_run_storage
        if could_fit and oldest[-1]["finished"] > time.time() - _TIME_TO_FETCH:
            oldest.pop()  # The agent's newest, or one past the batch.
        return _first(oldest, *most)


def _first(runs: list[Any], count: int, size: int) -> list[Any]:
    """Up to `count` of them, and no more than it takes to reach `size` bytes."""
    sizes_before = accumulate((run["size"] for run in runs), initial=0)
    return [run for run, before in zip(runs[:count], sizes_before, strict=False) if before < size]


def _delete(changes: Changes, doomed: list[Any]) -> None:
    for run in doomed:
        # One that was resumed since it was chosen stays.
        unchanged = run["seq"], run["finished"]
        changes.db.execute("DELETE FROM runs WHERE seq = ? AND finished = ?", unchanged)
        # A removed agent's counts would otherwise stay for ever.
        changes.db.execute("DELETE FROM run_counts WHERE agent = ? AND runs = 0", (run["agent"],))
