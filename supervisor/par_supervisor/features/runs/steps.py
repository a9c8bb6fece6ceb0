"""A durable run's steps in the store. Their order is that in which the handler learnt of them."""

import time
from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel, Field
from pydantic_core import from_json

from par_supervisor.bodies import LARGE
from par_supervisor.features.runs.changes import Changes
from par_supervisor.features.runs.queries import LARGEST_IN_LIST, Queries, utc_time
from par_wire.errors import AgentError
from par_wire.messages import RunStep

MOST_STEPS = 100_000
LARGEST_HISTORY = 128 * 2**20
_PAGE = 2**20
OVERHEAD = 128  # About what a row and its index entries take, besides its texts.


class Step(BaseModel):
    name: str
    state: Literal["succeeded", "failed", "cancelled"]
    input: Any = Field(description="Its arguments, or the question. Cut to a note past 8 KB.")
    output: Any = Field(description="Its result, or the answer. Cut to a note past 64 KB.")
    error: Any = Field(description="The `type` and `message` of what it raised, or null.")
    answered_by: str | None = Field(description="The principal that answered the question.")
    started_at: datetime
    ended_at: datetime


class StepPage(BaseModel):
    steps: list[Step]
    next: int | None = Field(description="Give it as `after` for the next page.")


def add_step(changes: Changes, seq: int, step: RunStep) -> None:
    """It replaces what had its position: a failure, or a wait or result that was cancelled."""
    changes.require_under_way(seq)
    db, place, now = changes.db, (seq, step.position), time.time()
    db.execute("DELETE FROM run_waits WHERE run = ? AND position = ?", place)
    texts = step.name, step.fingerprint, step.input, step.form, step.told, step.value
    db.execute(
        "REPLACE INTO run_steps (id, run, position, name, fingerprint, input, form, told, value,"
        " started, ended) VALUES ((SELECT id FROM run_steps WHERE run = ?1 AND position = ?2),"
        " ?1, ?2, ?, ?, ?, ?, ?, ?, ?, ?)",
        (*place, *texts, step.started if 0 < step.started < now else now, now),
    )
    size = OVERHEAD + len(step.name) + len(step.input) + len(step.told) + len(step.value)
    count_steps(changes, seq, 1, size)


def count_steps(changes: Changes, seq: int, count: int, size: int) -> None:
    """Raises past the limits. A step that was taken again counts each time."""
    count, size = changes.db.execute(
        "UPDATE runs SET steps = steps + ?, steps_size = steps_size + ? WHERE seq = ?"
        " RETURNING steps, steps_size",
        (count, size, seq),
    ).fetchall()[0]
    if count > MOST_STEPS or size > LARGEST_HISTORY:
        message = (
            f"A run has at most {MOST_STEPS:,} steps, of {LARGEST_HISTORY:,} bytes in all. Take "
            "fewer and smaller steps, or have the run publish a message that starts the next."
        )
        raise AgentError("too_many_steps", message, 413)


def mark_to_retake(changes: Changes, seq: int, positions: bytes) -> None:
    """They stay listed while the run is failed. `retake` removes them."""
    changes.require_under_way(seq)
    changes.db.execute(
        "UPDATE run_steps SET retake = 1"
        " WHERE run = ? AND position IN (SELECT value FROM json_each(CAST(? AS TEXT)))",
        (seq, positions),
    )


def retake(changes: Changes, seq: int) -> None:
    """A failed step with kept ones after it holds its place in the order. The others go."""
    changes.db.execute(
        "UPDATE run_steps SET form = 'retake', retake = 0 WHERE run = ?1 AND retake"
        " AND form = 'error'"
        " AND id < (SELECT max(id) FROM run_steps WHERE run = ?1 AND NOT retake)",
        (seq,),
    )
    changes.db.execute("DELETE FROM run_steps WHERE run = ? AND retake", (seq,))


def history(queries: Queries, seq: int, after: int) -> bytes:
    """For a replay: the steps after this one, up to about a megabyte of them. None is parsed."""
    query = (
        "SELECT json_array(id, position, name, fingerprint, form), CAST(value AS BLOB)"
        " FROM run_steps WHERE run = ? AND id > ? ORDER BY id"
    )
    rows = queries.batch(query, (seq, after), _PAGE)
    return b"[%s]" % b",".join(b"%s,%s]" % (head[:-1].encode(), value) for head, value in rows)


def page(queries: Queries, seq: int, after: int, limit: int) -> StepPage:
    query = (
        "SELECT id, name, form, input, told, answered_by, started, ended, length(value),"
        f" iif(form = 'json' AND length(value) <= {LARGEST_IN_LIST}, value, '')"
        " FROM run_steps WHERE run = ? AND id > ? ORDER BY id LIMIT ?"
    )
    rows = queries.batch(query, (seq, after, limit), 4 * LARGE)
    later = "SELECT 1 FROM run_steps WHERE run = ? AND id > ? LIMIT 1"
    more = rows and queries.rows(later, (seq, rows[-1][0]))
    return StepPage(steps=[_view(*row[1:]) for row in rows], next=rows[-1][0] if more else None)


def _view(
    name: str,
    form: str,
    input: str,
    told: str,
    answered_by: str | None,
    started: float,
    ended: float,
    size: int,
    value: bytes,
) -> Step:
    outcome = _parsed(told or value) if told or value else {"truncated": True, "bytes": size}
    failed = form in ("error", "timeout", "retake")
    return Step.model_validate(
        {
            "name": name,
            "state": "failed" if failed else "cancelled" if form == "cancelled" else "succeeded",
            "input": _parsed(input),
            "output": outcome if form in ("json", "pickle") else None,
            "error": outcome if failed else None,
            "answered_by": answered_by,
            "started_at": utc_time(started),
            "ended_at": utc_time(ended),
        }
    )


def _parsed(text: str | bytes) -> Any:
    """A worker wrote it, and it is stored unchecked."""
    try:
        return from_json(text, allow_inf_nan=False)
    except ValueError:
        return None
