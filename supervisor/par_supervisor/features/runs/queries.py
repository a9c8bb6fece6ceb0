"""Every read of a run. Each sees only what is on disk."""

import asyncio
import json
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from pydantic_core import to_json

from par_supervisor.bodies import LARGE
from par_supervisor.features.runs.model import (
    CYCLE,
    Run,
    RunEvent,
    RunFilter,
    RunPage,
    RunState,
    RunUsage,
)
from par_supervisor.store.database import connect

LARGEST_IN_LIST = 64 * 1024
_EVENT_BATCH = 2**20
_FOR_APPROVER = """
    principal != ? AND state = 'waiting'
    AND seq IN (SELECT run FROM run_waits WHERE answerer = 'approver' AND ended IS NULL)
"""
_HAS_QUESTION = """(
    state = 'waiting'
    AND EXISTS (SELECT 1 FROM run_waits WHERE run = seq AND answerer NOT NULL AND ended IS NULL)
)"""
_SHOWN = {"succeeded": "output", "paused": "pause"}


class Queries:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def by_id(self, run_id: str) -> Any:
        rows = self.rows("SELECT * FROM runs WHERE id = ?", (run_id,))
        return rows[0] if rows else None

    def by_seq(self, seq: int) -> Any:
        rows = self.rows("SELECT * FROM runs WHERE seq = ?", (seq,))
        return rows[0] if rows else None

    def value(self, seq: int, name: str) -> bytes:
        query = "SELECT data FROM run_values WHERE run = ? AND name = ?"
        rows = self.rows(query, (seq, name))
        return rows[0][0] if rows else b""

    def size(self, seq: int, name: str) -> int:
        query = "SELECT length(data) FROM run_values WHERE run = ? AND name = ?"
        rows = self.rows(query, (seq, name))
        return rows[0][0] if rows else 0

    async def load(self, seq: int, name: str) -> bytes:
        """As `value`, for one that may be large."""
        if self.size(seq, name) <= LARGE:
            return self.value(seq, name)
        path = Path(self.rows("PRAGMA database_list")[0]["file"])
        return await asyncio.to_thread(_read_large_value, path, seq, name)

    def view(self, row: Any, largest: int = LARGEST_IN_LIST) -> Run:
        """An output or pause over `largest` bytes is not parsed, but named in `omitted`."""
        fields: dict[str, Any] = dict(row, output=None, pause=None, omitted=[])
        if name := _SHOWN.get(row["state"]):
            if self.size(row["seq"], name) <= largest:
                fields[name] = json.loads(self.value(row["seq"], name) or b"null")
            else:
                fields["omitted"] = [name]
        fields["pause_id"] = self.pause_id(row)
        waits = self.open_waits(row["seq"]) if row["state"] == RunState.WAITING else []
        fields["waits"] = [_waiting_for(wait) for wait in waits]
        fields["waiting_for"] = next(iter(fields["waits"]), None)
        fields["error"] = json.loads(row["error"] or "null")
        fields["usage"] = RunUsage().added_to(row["usage"]).added_to(row["callee_usage"])
        fields["metadata"] = json.loads(row["metadata"])
        for moment in ("created", "started", "finished"):
            fields[f"{moment}_at"] = utc_time(row[moment])
        return Run.model_validate(fields)

    def pause_id(self, row: Any) -> int | None:
        """The id of the event that announced a paused run's pause."""
        if row["state"] != RunState.PAUSED:
            return None
        query = (
            "SELECT id FROM run_events WHERE run = ? AND kind = 'state' ORDER BY id DESC LIMIT 1"
        )
        rows = self.rows(query, (row["seq"],))
        return rows[0][0] if rows else None

    def lineage(self, row: Any) -> Iterator[Any]:
        """The run, then the run whose call started it, and so on. Nothing for None."""
        while row is not None:
            yield row
            parent = self.value(row["seq"], "parent") if row["caller"] else None
            row = self.by_id(parent.decode()) if parent else None

    def page(self, wanted: RunFilter, limit: int, before: int | None) -> RunPage:
        """Newest first."""
        where, values = _conditions(wanted)
        if before is not None:
            where, values = f"{where} AND seq < ?", [*values, before]
        query = f"SELECT * FROM runs WHERE {where} ORDER BY seq DESC LIMIT ?"
        rows = self.rows(query, (*values, limit + 1))
        runs, left = [], 2 * LARGE  # Many values of a modest size add up to a large one.
        for row in rows[:limit]:
            runs.append(run := self.view(row, min(left, LARGEST_IN_LIST)))
            if run.output or run.pause:
                left -= self.size(row["seq"], _SHOWN[row["state"]])
        return RunPage(runs=runs, next=rows[limit - 1]["seq"] if len(rows) > limit else None)

    def count(self, wanted: RunFilter) -> int:
        where, values = _conditions(wanted)
        return int(self.rows(f"SELECT count(*) FROM runs WHERE {where}", values)[0][0])

    def counts_of(self, agent: str) -> dict[str, int]:
        query = "SELECT state, runs FROM run_counts WHERE agent = ? AND runs > 0"
        return dict(self.rows(query, (agent,)))

    def agents_with(self, *states: RunState) -> set[str]:
        """Those that have a run in one of these states."""
        query = "SELECT agent FROM run_counts WHERE state = ? AND runs > 0"
        return {row[0] for state in states for row in self.rows(query, (state.value,))}

    def agents_with_schedules(self) -> set[str]:
        return {row[0] for row in self.rows("SELECT DISTINCT agent FROM schedules")}

    def events(self, seq: int, after: int) -> list[RunEvent]:
        """The run's events after this one, up to about a megabyte of them."""
        query = "SELECT id, kind, data FROM run_events WHERE run = ? AND id > ? ORDER BY id"
        return [RunEvent(*row) for row in self.batch(query, (seq, after), _EVENT_BATCH)]

    def open_waits(self, seq: int) -> list[Any]:
        """Questions first, in the order asked. Then sleeps, the shortest first."""
        return self.rows(
            "SELECT * FROM run_waits WHERE run = ? AND ended IS NULL"
            " ORDER BY iif(answerer IS NULL, until, 0), id",
            (seq,),
        )

    def next_in_lanes(self, agent: str, without_lane: int) -> Iterator[Any]:
        """The oldest queued run of each lane where none waits, and so many of those in none."""
        source = "FROM runs INDEXED BY runs_open WHERE finished IS NULL AND agent = ?"
        lanes = [("",)]
        while lanes:
            (lane,) = lanes[0]
            in_state = f"SELECT * {source} AND lane = ? AND state = ? ORDER BY seq LIMIT ?"
            if not (lane and self.rows(in_state, (agent, lane, "waiting", 1))):
                yield from self.rows(in_state, (agent, lane, "queued", 1 if lane else without_lane))
            following = f"SELECT lane {source} AND lane > ? ORDER BY lane LIMIT 1"
            lanes = self.rows(following, (agent, lane))

    def last_cycles(self, agent: str, limit: int) -> list[Any]:
        query = "SELECT * FROM runs WHERE source = ? AND agent = ? ORDER BY seq DESC LIMIT ?"
        return self.rows(query, (CYCLE, agent, limit))

    def batch(self, query: str, values: Sequence[Any], size: int) -> list[Any]:
        """The first rows, until their texts add up to about `size` bytes."""
        rows = []
        with closing(self._db.execute(query, values)) as cursor:
            while size > 0 and (row := cursor.fetchone()):
                rows.append(row)
                size -= 1024 + sum(len(cell) for cell in row if isinstance(cell, str | bytes))
        return rows

    def rows(self, query: str, values: Sequence[Any] = ()) -> list[Any]:
        cursor = self._db.cursor()
        cursor.row_factory = sqlite3.Row
        return cursor.execute(query, values).fetchall()


def _read_large_value(path: Path, seq: int, name: str) -> bytes:
    """Through a blob, which is read without the GIL.

    It has its own connection, because an open blob hides later commits from all other reads.
    """
    with closing(connect(path)) as db:
        db.execute("BEGIN")
        query = "SELECT rowid FROM run_values WHERE run = ? AND name = ?"
        if (row := db.execute(query, (seq, name)).fetchone()) is None:
            return b""
        with db.blobopen("run_values", "data", row[0], readonly=True) as blob:
            return blob.read()


def _waiting_for(wait: Any) -> dict[str, Any]:
    asked = {"kind": "ask", **json.loads(wait["input"])} if wait["answerer"] else {"kind": "sleep"}
    return asked | {"id": wait["id"], "name": wait["name"], "until": utc_time(wait["until"])}


def _conditions(wanted: RunFilter) -> tuple[str, list[Any]]:
    if wanted.managed:
        own, own_values = _conditions(replace(wanted, managed=()))
        anyones = replace(wanted, principal=None, among_agents=wanted.managed, to_approve=())
        others, theirs = _conditions(replace(anyones, managed=()))
        return f"({own} OR {others})", [*own_values, *theirs]
    if wanted.to_approve:
        own, own_values = _conditions(replace(wanted, to_approve=()))
        anyones = replace(wanted, principal=None, among_agents=wanted.to_approve, to_approve=())
        others, theirs = _conditions(anyones)
        return f"({own} OR {others} AND {_FOR_APPROVER})", [*own_values, *theirs, wanted.principal]
    terms: list[str] = ["1"]
    values: list[Any] = []
    for name in ("agent", "principal", "source"):
        if (value := getattr(wanted, name)) is not None:
            terms.append(f"{name} = ?")
            values.append(value)
    # The + keeps SQLite on the principal's index, which is already in order.
    for column, choices in (("state", wanted.states or None), ("+agent", wanted.among_agents)):
        if choices is not None:
            terms.append(f"{column} IN ({', '.join('?' * len(choices))})")
            values += map(str, choices)
    if wanted.has_question is not None:
        terms.append(_HAS_QUESTION if wanted.has_question else f"NOT {_HAS_QUESTION}")
    if wanted.changed_since is not None:
        terms.append("coalesce(finished, started, created) >= ?")
        values.append(wanted.changed_since)
    for key, text in wanted.metadata.items():
        # As it is stored. SQLite's JSON functions are slower, and end a string at a NUL.
        terms.append("instr(metadata, ?)")
        values.append(to_json({key: text}).decode()[1:-1])
    return " AND ".join(terms), values


def utc_time(seconds: float | None) -> datetime | None:
    return None if seconds is None else datetime.fromtimestamp(seconds, UTC)
