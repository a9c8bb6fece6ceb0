"""Stores each conversation's latest exchanges and files, in one SQLite file for each caller."""

import hashlib
import json
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

from pydantic import BaseModel

from par_router.settings import Settings
from par_worker import AgentError, Context

Files = dict[str, Any]

_FORMAT = 1
_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS conversations (
    position INTEGER PRIMARY KEY,  -- The one used last has the highest.
    id TEXT NOT NULL UNIQUE,
    bytes INTEGER NOT NULL,
    exchanges TEXT NOT NULL,
    files TEXT NOT NULL
);
PRAGMA user_version = {_FORMAT};
COMMIT;
"""
_DROP_OLDEST = """
DELETE FROM conversations WHERE position IN (
    SELECT position FROM (
        SELECT position, count(*) OVER newer AS number, sum(bytes) OVER newer AS total
        FROM conversations WINDOW newer AS (ORDER BY position DESC)
    ) WHERE number > ? OR total > ?
)
"""


class Exchange(BaseModel):
    route: str
    message: str
    reply: str
    reply_without_code: str
    is_question: bool


class Conversation:
    """One conversation of the caller's. Its methods block, so call them in a thread."""

    def __init__(self, ctx: Context, conversation_id: str | None) -> None:
        owner = json.dumps([ctx.caller.agent, ctx.caller.principal])
        self._path = ctx.workspace / "conversations" / f"{_digest(owner)}.db"
        self._id = _digest(conversation_id or "default")

    def exchanges(self) -> list[Exchange]:
        """Oldest first."""
        with self._open() as db:
            return [Exchange(**each) for each in self._read(db, "exchanges") or []]

    def files(self) -> Files:
        with self._open() as db:
            return self._read(db, "files") or {}

    def add(
        self, exchange: Exchange, project: Files | None, written: Files, settings: Settings
    ) -> bool:
        """Stores an exchange, and returns whether the files were small enough to keep.

        `project` replaces the stored files unless it is None, and `written` goes on top.
        """
        with self._open() as db:
            # Read under the write lock, since another replica may be adding to it too.
            db.execute("BEGIN IMMEDIATE")
            everything = [*(self._read(db, "exchanges") or []), exchange.model_dump()]
            exchanges = json.dumps(everything[-settings.recent_exchanges :])
            if project is None:
                project = self._read(db, "files") or {}
            files = json.dumps(project | written)
            fits = files == "{}" or len(files) <= settings.file_bytes
            files = files if fits else "{}"
            db.execute(
                "REPLACE INTO conversations VALUES (NULL, ?, ?, ?, ?)",
                (self._id, len(exchanges) + len(files), exchanges, files),
            )
            db.execute(_DROP_OLDEST, (settings.kept_conversations, settings.kept_bytes))
            return fits

    def forget(self, *, all_others_too: bool) -> int:
        with self._open() as db:
            erase = "DELETE FROM conversations WHERE id = ? OR ?"
            count = db.execute(erase, (self._id, all_others_too)).rowcount
            db.commit()
            db.execute("VACUUM")  # secure_delete misses the copies that moving a row leaves.
            return count

    def _read(self, db: sqlite3.Connection, column: str) -> Any:
        row = db.execute(f"SELECT {column} FROM conversations WHERE id = ?", (self._id,)).fetchone()
        return json.loads(row[0]) if row else None

    @contextmanager
    def _open(self) -> Iterator[sqlite3.Connection]:
        self._path.parent.mkdir(exist_ok=True)
        with closing(sqlite3.connect(self._path, timeout=30, isolation_level="IMMEDIATE")) as db:
            (found,) = db.execute("PRAGMA user_version").fetchone()
            if found > _FORMAT:
                message = "A newer router wrote these conversations. Deploy that version."
                raise AgentError("newer_format", message, status=500)
            if found < _FORMAT:
                db.executescript(_SCHEMA)
            # Each turn replaces a row, and `forget` can't reach what an old one left in free pages.
            db.execute("PRAGMA secure_delete = ON")
            with db:
                yield db


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
