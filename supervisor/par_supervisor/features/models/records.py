"""The stored record of model calls: each agent's newest, and their prompts if those are kept."""

import json
import sqlite3
from datetime import UTC, datetime
from typing import Any, NamedTuple

from par_wire.models.messages import Spent

MOST_CALLS = 10_000
MOST_PROMPT_BYTES = 64 * 2**20
# Trimming reads all of an agent's rows, so it waits until this share of a limit has been added.
_STRIDE = 0.02
_LARGEST_PAGE = 4 * 2**20


class ModelCall(NamedTuple):
    agent: str
    version: str
    operation: str
    model: str
    endpoint: str
    status: int
    error: str | None
    started: float
    seconds: float
    request_id: str | None
    run: str | None
    principal: str | None
    estimated: bool
    input_tokens: int
    output_tokens: int
    cached_tokens: int
    cost: float | None


_COLUMNS = ", ".join(ModelCall._fields)
_INSERT = f"INSERT INTO model_calls ({_COLUMNS}) VALUES ({', '.join('?' * len(ModelCall._fields))})"


class Records:
    """Use it only from the store's writer."""

    def __init__(self, most_calls: int = MOST_CALLS, most_bytes: int = MOST_PROMPT_BYTES) -> None:
        self._most_calls = most_calls
        self._most_bytes = most_bytes
        self._room: dict[str, float] = {}  # What is left of each agent's stride.

    def add(self, db: sqlite3.Connection, calls: list[tuple[ModelCall, bytes]]) -> None:
        for call, prompts in calls:
            seq = db.execute(_INSERT, call).lastrowid
            if prompts:
                db.execute("INSERT INTO model_prompts VALUES (?, ?, ?)", (seq, call.agent, prompts))
            share = max(1 / self._most_calls, len(prompts) / self._most_bytes)
            self._room[call.agent] = self._room.get(call.agent, 0) - share
            if self._room[call.agent] < 0:
                self._room[call.agent] = _STRIDE
                self._trim(db, call.agent)

    def _trim(self, db: sqlite3.Connection, agent: str) -> None:
        db.execute(
            """DELETE FROM model_calls WHERE agent = :agent AND seq <= (SELECT seq FROM model_calls
               WHERE agent = :agent ORDER BY seq DESC LIMIT 1 OFFSET :kept)""",
            {"agent": agent, "kept": self._most_calls},
        )
        db.execute(
            """DELETE FROM model_prompts WHERE call IN (SELECT call FROM (
                   SELECT call, sum(length(data)) OVER (ORDER BY call DESC) AS so_far
                   FROM model_prompts WHERE agent = ?) WHERE so_far > ?)""",
            (agent, self._most_bytes),
        )


def page(
    db: sqlite3.Connection, agent: str | None, run: str | None, before: int | None, limit: int
) -> bytes:
    """As JSON, newest first. Prompts are put in as they were stored, unparsed."""
    given = {"agent = ?": agent, "run = ?": run, "seq < ?": before}
    wanted = {test: value for test, value in given.items() if value is not None}
    where = " AND ".join(wanted) or "1"
    query = f"SELECT seq, {_COLUMNS} FROM model_calls WHERE {where} ORDER BY seq DESC LIMIT ?"
    rows = db.execute(query, (*wanted.values(), limit + 1)).fetchall()
    entries, size = [], 0
    for seq, *columns in rows[:limit]:
        entry = json.dumps({"id": seq, **_shown(ModelCall(*columns))}).encode()
        if kept := db.execute("SELECT data FROM model_prompts WHERE call = ?", (seq,)).fetchone():
            entry = entry[:-1] + b", " + kept[0][1:]
        entries.append(entry)
        if (size := size + len(entry)) > _LARGEST_PAGE:
            break
    following = rows[len(entries) - 1][0] if len(rows) > len(entries) else None
    return b'{"calls": [%s], "next": %s}' % (b", ".join(entries), json.dumps(following).encode())


def _shown(call: ModelCall) -> dict[str, Any]:
    fields = call._asdict()
    fields["usage"] = {name: fields.pop(name) for name in vars(Spent())}
    fields["estimated"] = bool(call.estimated)
    started = datetime.fromtimestamp(fields.pop("started"), UTC)
    fields["started_at"] = started.isoformat(timespec="milliseconds").replace("+00:00", "Z")
    fields["duration_ms"] = round(fields.pop("seconds") * 1000, 1)
    return fields
