"""Every write to a run. Each checks the stored state, so a late one changes nothing."""

import json
import secrets
import sqlite3
import time
from collections.abc import Sequence
from typing import Any

from pydantic_core import from_json, to_json

from par_supervisor.bodies import LARGE
from par_supervisor.core.settings import Settings
from par_supervisor.features.runs.model import (
    REACHED_FROM,
    UNDER_WAY,
    EventKind,
    RunState,
    Submission,
)
from par_supervisor.features.runs.queries import Queries, utc_time
from par_wire.errors import AgentError

_LONGEST_ERROR = 16 * 1024
_EVENT_OVERHEAD = 64
# About what a run's row and its index entries take.
_RUN_OVERHEAD = 1024
_TRIMS_PER_BUDGET = 8
_LONGEST_TRACEPARENT = 512
# Runs that wait for an answer or a time take room, but no place in the queue.
_BACKLOG = """
    SELECT coalesce(sum(runs) FILTER (WHERE state = 'queued'), 0), coalesce(sum(bytes), 0)
    FROM run_counts WHERE agent = ? AND state IN ('queued', 'waiting')
"""
# The runs that a run's calls to durable exports have started.
_CALLEES = """
    SELECT seq FROM run_values JOIN runs ON runs.id = substr(name, length('callee:') + 1)
    WHERE run = ? AND name GLOB 'callee:*'
"""


class Changes:
    """One transaction. It notes what it touched, to be announced once that is on disk."""

    def __init__(self, db: sqlite3.Connection, event_budget: int) -> None:
        self.db = db
        self.touched: set[int] = set()
        self.moves: list[tuple[int, str, RunState]] = []
        self.callbacks: dict[int, int | None] = {}  # By run, the id of the last that was stored.
        self._event_budget = event_budget

    def row(self, seq: int) -> Any:
        return self.db.execute("SELECT * FROM runs WHERE seq = ?", (seq,)).fetchone()

    def require_under_way(self, seq: int) -> None:
        row = self.row(seq)
        if row is None or row["state"] not in UNDER_WAY:
            raise run_ended()

    def open_in_lane(self, agent: str, lane: str) -> str | None:
        """The id of a run there that has not ended."""
        row = self.db.execute(
            "SELECT id FROM runs INDEXED BY runs_open"
            " WHERE finished IS NULL AND agent = ? AND lane = ? LIMIT 1",
            (agent, lane),
        ).fetchone()
        return row[0] if row else None

    def add(self, new: Submission) -> int:
        # Ids that rise with time keep the index's writes on a few pages, however large it is.
        run_id = f"run_{time.time_ns() // 10**6:011x}{secrets.token_hex(8)}"
        metadata = to_json(dict(new.metadata), inf_nan_mode="null").decode()
        row = self.db.execute(
            "INSERT INTO runs (id, agent, export, state, source, principal, caller, depth, lane,"
            " step, metadata, created, callback_url, size)"
            " VALUES (?, ?, ?, 'queued', ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)"
            " RETURNING seq, agent, attempt, error",
            (
                *(run_id, new.agent, new.export, new.source, new.principal, new.caller),
                *(new.depth, new.lane, new.step, metadata, time.time(), new.callback_url),
                _RUN_OVERHEAD + len(metadata) + len(new.input),
            ),
        ).fetchone()
        seq: int = row["seq"]
        self.put(seq, "input", new.input)
        if new.traceparent and len(new.traceparent) <= _LONGEST_TRACEPARENT:
            self.put(seq, "traceparent", new.traceparent.encode(errors="replace"))
        self._announce(row, RunState.QUEUED)
        parent = Queries(self.db).by_id(new.request_id) if new.request_id else None
        if parent and parent["principal"] == new.principal:  # Any client can send a request id.
            self.put(seq, "parent", parent["id"].encode())
            self.put(parent["seq"], f"callee:{run_id}", b"")
            if parent["state"] == RunState.CANCELLED:
                self.move(seq, RunState.CANCELLED)
        return seq

    def move(
        self,
        seq: int,
        state: RunState,
        error: AgentError | None = None,
        pause: bytes | None = None,
        **columns: Any,
    ) -> bool:
        """False, with nothing changed, if the run's state doesn't lead to this one."""
        row = self.row(seq)
        if row is None or row["state"] not in REACHED_FROM[state]:
            return False
        columns["error"] = error and json.dumps(_problem(error))
        columns["finished"] = time.time() if state.ended else None
        if state.ended or state is RunState.WAITING:
            held = self._bytes_held(seq) + row["steps_size"]
            columns["size"] = _RUN_OVERHEAD + len(row["metadata"]) + held
        if state.ended and row["digest"]:
            columns["digest"] = None  # A resume goes on with the agent's present version.
        if state in (RunState.SUCCEEDED, RunState.CANCELLED) and row["attempt"]:
            self.db.execute("DELETE FROM run_waits WHERE run = ?", (seq,))
        self.update(seq, state=state.value, **columns)
        if pause is not None:
            self.put(seq, "pause", pause)
        elif row["state"] == RunState.PAUSED:
            self.forget(seq, "pause")
        self._announce(dict(row) | columns, state, pause)
        if row["callback_url"]:
            self._call_back(row, state)
        if state is RunState.CANCELLED:
            for (callee,) in self.db.execute(_CALLEES, (seq,)).fetchall():
                self.move(callee, state)
        return True

    def update(self, seq: int, **columns: Any) -> None:
        assignments = ", ".join(f"{name} = ?" for name in columns)
        self.db.execute(f"UPDATE runs SET {assignments} WHERE seq = ?", (*columns.values(), seq))

    def put(self, seq: int, name: str, data: bytes) -> None:
        """A large value belongs in a `large` write. It goes through a blob, without the GIL."""
        if len(data) <= LARGE:
            self.db.execute("REPLACE INTO run_values VALUES (?, ?, ?)", (seq, name, data))
            return
        reserve = "REPLACE INTO run_values VALUES (?, ?, zeroblob(?))"
        row = self.db.execute(reserve, (seq, name, len(data))).lastrowid
        assert row is not None
        with self.db.blobopen("run_values", "data", row) as blob:
            blob.write(data)

    def forget(self, seq: int, name: str) -> None:
        self.db.execute("DELETE FROM run_values WHERE run = ? AND name = ?", (seq, name))

    def add_events(self, seq: int, kind: EventKind, events: Sequence[bytes]) -> None:
        last = "SELECT id, total FROM run_events WHERE run = ? ORDER BY id DESC LIMIT 1"
        number, before = self.db.execute(last, (seq,)).fetchone() or (0, 0)
        total, rows = before, []
        for event_id, data in enumerate(events, number + 1):
            total += len(data) + _EVENT_OVERHEAD
            rows.append((seq, event_id, kind, total, data))
        self.db.executemany("INSERT INTO run_events VALUES (?, ?, ?, ?, ?)", rows)
        self.touched.add(seq)
        # Trimming reads all of the run's events, so it is done in strides.
        stride = max(1, self._event_budget // _TRIMS_PER_BUDGET)
        if total // stride > before // stride and total + stride > self._event_budget:
            self.db.execute(
                "DELETE FROM run_events WHERE run = ? AND total < ?",
                (seq, min(total, total + stride - self._event_budget)),
            )

    def _call_back(self, row: Any, state: RunState) -> None:
        if state is RunState.QUEUED and row["state"] == RunState.INTERRUPTED:
            # Resumed in the commit that interrupted it, it has never ended.
            self.db.execute("DELETE FROM callbacks WHERE id = ?", (self.callbacks.get(row["seq"]),))
        elif state.ended or state is RunState.WAITING:
            now, run = time.time(), Queries(self.db).view(self.row(row["seq"]))
            body = to_json({"type": f"run.{state}", "timestamp": utc_time(now), "data": run})
            self.callbacks[row["seq"]] = self.db.execute(
                "INSERT INTO callbacks (run, principal, url, created, body) VALUES (?, ?, ?, ?, ?)",
                (row["id"], row["principal"], row["callback_url"], now, body),
            ).lastrowid

    def _bytes_held(self, seq: int) -> int:
        values = "SELECT total(length(data)) FROM run_values WHERE run = ?"
        events = "SELECT total FROM run_events WHERE run = ? ORDER BY id DESC LIMIT 1"
        (in_values,) = self.db.execute(values, (seq,)).fetchone()
        (in_events,) = self.db.execute(events, (seq,)).fetchone() or (0,)
        return int(in_values + min(in_events, self._event_budget))

    def _announce(self, row: Any, state: RunState, pause: bytes | None = None) -> None:
        told = {"type": "state", "state": state, "attempt": row["attempt"]}
        if row["error"]:
            told["error"] = json.loads(row["error"])
        event = json.dumps(told).encode()
        if pause is not None:
            event = b'%s, "pause": %s}' % (event[:-1], pause)
        self.add_events(row["seq"], "state", [event])
        self.moves.append((row["seq"], row["agent"], state))


def lack_of_room(changes: Changes, agent: str, settings: Settings) -> AgentError | None:
    """The refusal, if the agent's queue is full. No other agent's runs count against it."""
    runs, size = changes.db.execute(_BACKLOG, (agent,)).fetchone()
    if runs >= settings.max_queued_runs:
        problem, flag = f"{runs:,} runs", "--max-queued-runs"
    elif size >= settings.max_run_storage:  # Retention frees only the runs that have ended.
        problem, flag = f"{size:,} bytes of runs", "--max-run-storage"
    else:
        return None
    message = f"{agent} already has {problem} waiting. Try again later, or raise {flag}."
    return AgentError("overloaded", message, 429)


def run_ended() -> AgentError:
    message = "This run has ended, and takes nothing more. Let the handler return."
    return AgentError("run_ended", message, 409)


def _problem(error: AgentError) -> dict[str, Any]:
    """An agent chooses what its errors hold, so they are cut to size and made valid JSON."""
    try:
        details = to_json(error.details, inf_nan_mode="null")
        kept = from_json(details) if len(details) <= _LONGEST_ERROR else None
    except ValueError:
        kept = None
    return {
        "code": error.code[:100].encode(errors="replace").decode(),
        "message": error.message[:_LONGEST_ERROR].encode(errors="replace").decode(),
        "status": error.status,
        "details": kept,
    }
