"""What a waiting run waits for: answers, and times. No process is held meanwhile.

A wait that is over becomes a step when the next attempt begins, as only then can the handler learn
of it. The replay relies on that order.
"""

import asyncio
import contextlib
import json
import time
from collections.abc import Sequence
from typing import Any

from par_supervisor.features.runs.changes import Changes
from par_supervisor.features.runs.journal import Journal
from par_supervisor.features.runs.model import RunState
from par_supervisor.features.runs.queries import Queries
from par_supervisor.features.runs.steps import OVERHEAD, count_steps
from par_supervisor.features.runs.values import as_json
from par_wire.messages import LARGEST_QUESTION, Wait

_BATCH = 200
_LONGEST_REST = 60.0  # The clock may be set, or the machine suspended, during a rest.
_TIMED = "FROM run_waits INDEXED BY run_waits_due WHERE ended IS NULL AND until IS NOT NULL"
_TIMED_OUT = json.dumps({"type": "TimeoutError", "message": "Nobody answered in time."})


def suspend(changes: Changes, seq: int, waits: Sequence[Wait], go_on: bool) -> None:
    """A wait that an earlier attempt stored keeps its deadline, and any answer."""
    changes.require_under_way(seq)
    db, now = changes.db, time.time()
    current = {(wait.position, wait.fingerprint) for wait in waits}
    stored = "SELECT position, fingerprint FROM run_waits WHERE run = ?"
    for position, fingerprint in db.execute(stored, (seq,)).fetchall():
        if (position, fingerprint) not in current and not go_on:
            db.execute("DELETE FROM run_waits WHERE run = ? AND position = ?", (seq, position))
    for wait in waits:
        until = None if wait.seconds is None else now + wait.seconds
        asked = {"question": wait.question, "schema": wait.schema, "by": wait.by}
        input = as_json(asked if wait.by else {"seconds": wait.seconds}, 2 * LARGEST_QUESTION)
        added = db.execute(
            "INSERT OR IGNORE INTO run_waits (run, position, name, fingerprint, answerer, input,"
            " started, until) VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
            (seq, wait.position, wait.name, wait.fingerprint, wait.by, input.decode(), now, until),
        ).rowcount
        count_steps(changes, seq, added, added * (OVERHEAD + len(input)))
    over = db.execute("SELECT 1 FROM run_waits WHERE run = ? AND ended", (seq,)).fetchone()
    changes.move(seq, RunState.QUEUED if over or go_on else RunState.WAITING)


def end_wait(
    changes: Changes, wait: Any, answer: bytes | None = None, principal: str | None = None
) -> None:
    changes.db.execute(
        "UPDATE run_waits SET ended = ?, answer = ?, answered_by = ? WHERE id = ?",
        (time.time(), answer, principal, wait["id"]),
    )
    if changes.row(wait["run"])["state"] == RunState.WAITING:
        changes.move(wait["run"], RunState.QUEUED)


def deliver(changes: Changes, seq: int) -> None:
    """Turn the run's waits that are over into steps."""
    timed_out = "answerer IS NOT NULL AND answer IS NULL"
    changes.db.execute(
        "REPLACE INTO run_steps (run, position, name, fingerprint, input, form, told, value,"
        " answered_by, started, ended)"
        f" SELECT run, position, name, fingerprint, input, iif({timed_out}, 'timeout', 'json'),"
        f" iif({timed_out}, ?, ''), coalesce(answer, 'null'), answered_by, started, ended"
        " FROM run_waits WHERE run = ? AND ended ORDER BY ended, id",
        (_TIMED_OUT, seq),
    )
    changes.db.execute("DELETE FROM run_waits WHERE run = ? AND ended", (seq,))


class Waker:
    """Ends the waits whose time has come. One timer serves them all."""

    def __init__(self, journal: Journal, queries: Queries) -> None:
        self._journal = journal
        self._queries = queries
        self._added = asyncio.Event()
        journal.on_commit.append(self._note)

    async def run(self) -> None:
        while True:
            self._added.clear()
            first = self._queries.rows(f"SELECT until {_TIMED} ORDER BY until LIMIT 1")
            rest = min(first[0][0] - time.time(), _LONGEST_REST) if first else None
            if rest is not None and rest <= 0:
                await self._journal.write_with_retry(_end_due)
                continue
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(rest):
                    await self._added.wait()

    def _note(self, changes: Changes) -> None:
        if any(state in (RunState.WAITING, RunState.QUEUED) for _, _, state in changes.moves):
            self._added.set()


def _end_due(changes: Changes) -> None:
    due = f"SELECT id, run {_TIMED} AND until <= ? ORDER BY until LIMIT ?"
    for wait in changes.db.execute(due, (time.time(), _BATCH)).fetchall():
        end_wait(changes, wait)
