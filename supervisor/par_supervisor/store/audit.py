"""The audit trail: who changed what, and when. An event is in the same commit as its change.

An operation runs inside `AuditTrail.performing`. Its first `AuditTrail.write` carries the event,
however deep in the operation that write is made.
"""

import contextlib
import json
import logging
import sqlite3
import time
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, TypeVar

from apkg_tools.manifest.grants import GRANTS
from apkg_tools.manifest.overrides import OVERRIDABLE
from par_supervisor.store.writer import StorageFailed, Writer
from par_wire.errors import AgentError

T = TypeVar("T")
PAR = "par"  # The principal of the changes that PAR makes by itself.
KEPT = 200_000
# For each principal and action, so that one busy token can't push out everyone else's events.
KEPT_ALIKE = 10_000
_LARGEST_DETAIL = 2000
# People put secrets in the other three.
_SHOWN = {*OVERRIDABLE, *GRANTS.keys} - {"environment", "settings", "dependencies"}
# Of the principal ?1. That of a token revoked during its operation is in the revocation's event.
_LABEL = """CASE WHEN ?1 LIKE 'token:%' THEN coalesce(
    (SELECT label FROM tokens WHERE id = substr(?1, 7)),
    (SELECT json_extract(details, '$.label') FROM audit
        WHERE seq > (SELECT max(seq) FROM audit) - 1000 AND action = 'token.revoke'
        AND json_extract(details, '$.id') = substr(?1, 7))
) END"""
log = logging.getLogger("par")


@dataclass
class Action:
    """What someone asked for. `details` are shown to admins, and must hold no secret."""

    principal: str
    name: str
    agent: str | None = None
    details: dict[str, Any] = field(default_factory=dict)
    # False for what PAR tries at every start: it is an event only if it stores something or fails.
    always: bool = True
    # Set by the access policy. The block of `permit` ends once the principal loses the right, and
    # `in_commit` runs after the change, in its transaction, and may refuse it.
    permit: Callable[[], AbstractContextManager[object]] = nullcontext
    in_commit: Callable[[sqlite3.Connection], None] = lambda db: None
    seq: int | None = None  # Its event's, once that is stored.
    ended: bool = False


_current: ContextVar[Action | None] = ContextVar("action", default=None)


def while_permitted() -> AbstractContextManager[object]:
    """For the slow part of an operation, before it has stored anything."""
    action = _current.get()
    return nullcontext() if action is None or action.ended else action.permit()


def record(db: sqlite3.Connection, action: Action, error: str | None = None) -> int:
    """Add the event to the transaction that is open, and drop the oldest beyond the bounds."""
    details = {
        key: value if len(json.dumps(value)) <= _LARGEST_DETAIL else "(too long to keep)"
        for key, value in action.details.items()
    }
    seq, nth = db.execute(
        "INSERT INTO audit (principal, action, agent, time, details, error, label, nth)"
        f" VALUES (?1, ?2, ?3, ?4, ?5, ?6, {_LABEL},"
        " (SELECT coalesce(max(nth), 0) + 1 FROM audit WHERE principal = ?1 AND action = ?2))"
        " RETURNING seq, nth",
        (action.principal, action.name, action.agent, time.time(), json.dumps(details), error),
    ).fetchall()[0]
    alike = (action.principal, action.name, nth - KEPT_ALIKE)
    db.execute("DELETE FROM audit WHERE principal = ? AND action = ? AND nth <= ?", alike)
    if db.execute("SELECT 1 FROM audit WHERE seq <= ?", (seq - KEPT,)).fetchone():
        db.execute(
            "DELETE FROM audit WHERE seq IN"
            " (SELECT seq FROM audit ORDER BY seq LIMIT max(0, (SELECT count(*) FROM audit) - ?))",
            (KEPT,),
        )
    return int(seq)


def shown_config(changes: Mapping[str, str | None]) -> dict[str, str | None]:
    """Overrides as an event may show them. A key that is unknown may be a secret's, misplaced."""
    return {
        key: value if value is None or key.partition(".")[0] in _SHOWN else "(hidden)"
        for key, value in changes.items()
    }


class AuditTrail:
    def __init__(self, db: sqlite3.Connection, writer: Writer) -> None:
        self._db = db
        self._writer = writer

    @contextlib.asynccontextmanager
    async def performing(self, action: Action) -> AsyncIterator[None]:
        """Gives the block one event, also if it stores nothing or fails."""
        outer, error = _current.set(action), None
        try:
            yield
        except BaseException as failure:
            # Only the code: a message may quote a worker's output, and that a secret.
            error = failure.code if isinstance(failure, AgentError) else "interrupted"
            raise
        finally:
            _current.reset(outer)
            action.ended = True  # Tasks that the block started still have it as their current one.
            if error or (action.seq is None and action.always):
                await self._conclude(action, error)

    async def write(self, change: Callable[[sqlite3.Connection], T], **details: Any) -> T:
        """As `Writer.write`, with the event of the action under way if that has none yet."""
        action = _current.get()
        if action is None or action.ended or action.seq is not None:
            return await self._writer.write(change)
        action.details = details | action.details

        def with_event(db: sqlite3.Connection) -> tuple[int, T]:
            seq, result = record(db, action), change(db)
            action.in_commit(db)
            return seq, result

        action.seq, result = await self._writer.write(with_event)
        return result

    def page(self, agent: str | None, before: int | None, limit: int) -> list[dict[str, Any]]:
        """Newest first."""
        rows = self._db.execute(
            "SELECT seq AS id, time, principal, label, action, agent, details, error FROM audit"
            f" WHERE seq < :before {'AND agent = :agent' if agent else ''}"
            " ORDER BY seq DESC LIMIT :limit",
            {"agent": agent, "before": 2**63 - 1 if before is None else before, "limit": limit},
        )
        rows.row_factory = sqlite3.Row
        return [
            dict(
                row,
                time=datetime.fromtimestamp(row["time"], UTC),
                details=json.loads(row["details"]),
            )
            for row in rows
        ]

    async def _conclude(self, action: Action, error: str | None) -> None:
        def conclude(db: sqlite3.Connection) -> None:
            if action.seq is None:
                record(db, action, error)
            else:
                db.execute("UPDATE audit SET error = ? WHERE seq = ?", (error, action.seq))

        try:
            await self._writer.write(conclude)
        except StorageFailed:  # A restart, a stop and a revocation must work on a full disk.
            log.warning("Not in the audit trail: %s", _summary(action))


def _summary(action: Action) -> str:
    return f"{action.name} {action.agent or ''} by {action.principal} {json.dumps(action.details)}"
