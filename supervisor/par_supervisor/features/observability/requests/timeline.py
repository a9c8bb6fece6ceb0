"""Gathers one request's entries from the records of calls, runs, steps and model calls."""

import json
import sqlite3
import time
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

from par_supervisor.features.observability.requests import table
from par_supervisor.features.observability.requests.entries import Entry, Kind, Usage
from par_supervisor.features.runs.queries import Queries
from par_supervisor.gateway.recent import EndedCall
from par_wire.call_pools import REFUSED, pool_of

MOST_ENTRIES = 1000
_MOST_RUNS = 200
_LONGEST_ERROR = 2000
_FAILED_FORMS = ("error", "timeout", "retake")
_CALLEES = "SELECT substr(name, 8) FROM run_values WHERE run = ? AND name GLOB 'callee:*' LIMIT ?"


def gather(db: sqlite3.Connection, request_id: str) -> Iterator[Entry]:
    """Those of the request, then those of each run that was started beneath it."""
    queries, ids = Queries(db), [request_id]
    for each in ids:
        calls = table.of_request(db, each, MOST_ENTRIES + 1)
        started = [call.run for call in calls if call.run]
        if run := queries.by_id(each):
            yield _of_run(run)
            started += [row[0] for row in queries.rows(_CALLEES, (run["seq"], _MOST_RUNS))]
        yield from (of_call(call) for call in calls if not call.run)
        yield from _model_calls(queries, each)
        if run:
            yield from _steps(queries, run)
        ids += [it for it in dict.fromkeys(started) if it not in ids][: _MOST_RUNS - len(ids)]


def of_call(call: EndedCall) -> Entry:
    return _entry(
        *("call", call.agent, call.export, call.request_id, call.started, call.seconds),
        failed=pool_of(call.status, 0) >= REFUSED,
        status=call.status,
        error=call.error,
        route=call.route,
        caller=call.caller,
        principal=call.principal,
    )


def _of_run(run: Any) -> Entry:
    error = json.loads(run["error"] or "null")
    seconds = (run["finished"] or time.time()) - run["created"]
    return _entry(
        *("run", run["agent"], run["export"], run["id"], run["created"], seconds),
        failed=run["state"] == "failed",
        state=run["state"],
        error=error and _error_text(error["code"], error["message"]),
        caller=run["caller"],
        principal=run["principal"],
    )


def _steps(queries: Queries, run: Any) -> Iterator[Entry]:
    steps = (
        "SELECT name, form, started, ended, CAST(substr(iif(told != '', told, iif(form = 'error',"
        " value, '')), 1, 65536) AS BLOB) FROM run_steps WHERE run = ? ORDER BY id LIMIT ?"
    )
    for name, form, started, ended, told in queries.rows(steps, (run["seq"], MOST_ENTRIES)):
        failed = form in _FAILED_FORMS
        yield _entry(
            *("step", run["agent"], name, run["id"], started, ended - started),
            failed=failed,
            state="failed" if failed else "cancelled" if form == "cancelled" else "succeeded",
            error=_step_error(told) if failed else None,
        )
    for wait in queries.open_waits(run["seq"]) if run["state"] == "waiting" else ():
        seconds = time.time() - wait["started"]
        facts = run["agent"], wait["name"], run["id"], wait["started"], seconds
        yield _entry("wait", *facts, state="waiting")


def _step_error(told: bytes | None) -> str | None:
    """A worker wrote it, and it is stored unchecked."""
    try:
        error = json.loads(told or b"")
        return _error_text(error["type"], error["message"])
    except (ValueError, KeyError, TypeError, RecursionError):
        return None


def _error_text(kind: object, message: object) -> str:
    return f"{kind}: {message}"[:_LONGEST_ERROR].encode(errors="replace").decode()


def _model_calls(queries: Queries, request_id: str) -> Iterator[Entry]:
    query = (
        "SELECT *, EXISTS (SELECT 1 FROM model_prompts WHERE call = seq) AS has_prompt"
        " FROM model_calls WHERE request_id = ? ORDER BY seq DESC LIMIT ?"
    )
    for row in queries.rows(query, (request_id, MOST_ENTRIES + 1)):
        yield _entry(
            *("model", row["agent"], row["model"], request_id, row["started"], row["seconds"]),
            failed=pool_of(row["status"], 0) >= REFUSED,
            usage=Usage(**{name: row[name] for name in Usage.model_fields}),
            model_call=row["seq"],
            **{name: row[name] for name in ("status", "error", "principal", "has_prompt")},
        )


def _entry(
    kind: Kind, agent: str, name: str, request: str, started: float, seconds: float, **more: Any
) -> Entry:
    return Entry(
        kind=kind,
        agent=agent,
        name=name,
        request_id=request,
        started_at=datetime.fromtimestamp(started, UTC),
        duration_ms=round(max(0, seconds) * 1000, 3),
        **more,
    )
