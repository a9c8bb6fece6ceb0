"""Stores exchanges in a file for each user, so no user's words affect another's search."""

import hashlib
import json
import re
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from pathlib import Path

from pydantic import BaseModel

from par_worker import AgentError, Context

_FORMAT = 1
_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS exchanges (
    id INTEGER PRIMARY KEY,
    conversation_id TEXT NOT NULL,
    message TEXT NOT NULL,
    reply TEXT NOT NULL,
    time TEXT NOT NULL
);
CREATE INDEX IF NOT EXISTS by_conversation ON exchanges (conversation_id, id);
CREATE VIRTUAL TABLE IF NOT EXISTS terms USING fts5(message, reply, tokenize='porter unicode61');
CREATE TRIGGER IF NOT EXISTS drop_terms AFTER DELETE ON exchanges
    BEGIN DELETE FROM terms WHERE rowid = old.id; END;
PRAGMA user_version = {_FORMAT};
COMMIT;
"""
_QUERY_TERMS = 64
_STOP_WORDS = frozenset(Path(__file__).with_name("stop_words.txt").read_text("utf-8").split())
# Thai, kana, Chinese and Hangul aren't split by spaces, so they are indexed in pairs of characters.
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
_TERM = re.compile(rf"([{_UNSPACED}]+)|[^\W_{_UNSPACED}]+")


class Exchange(BaseModel):
    conversation_id: str
    message: str
    reply: str
    time: str


class Memory:
    """One user's stored exchanges. Its methods block, so call them in a thread."""

    def __init__(self, ctx: Context) -> None:
        owner = json.dumps([ctx.caller.agent, ctx.caller.principal]).encode()
        self._path = ctx.workspace / "conversations" / f"{hashlib.sha256(owner).hexdigest()}.db"

    def recent(self, conversation_id: str, count: int) -> list[Exchange]:
        """The conversation's latest `count` exchanges, oldest first."""
        with self._open() as db:
            rows = db.execute(
                "SELECT * FROM exchanges WHERE conversation_id = ? ORDER BY id DESC LIMIT ?",
                (conversation_id, count),
            )
            return [Exchange(**row) for row in rows][::-1]

    def search(self, text: str, count: int) -> list[Exchange]:
        """The best matches by BM25. The user's words weigh twice as much as the model's."""
        terms = list(dict.fromkeys(search_terms(text)))[:_QUERY_TERMS]
        if not terms:
            return []
        with self._open() as db:
            rows = db.execute(
                """SELECT exchanges.* FROM terms JOIN exchanges ON id = terms.rowid
                   WHERE terms MATCH ? ORDER BY bm25(terms, 2, 1), id DESC LIMIT ?""",
                (" OR ".join(f'"{term}"' for term in terms), count),
            )
            return [Exchange(**row) for row in rows]

    def add(self, conversation_id: str, message: str, reply: str, keep: int) -> None:
        now = datetime.now(UTC).isoformat(timespec="seconds")
        with self._open() as db:
            added = db.execute(
                "INSERT INTO exchanges VALUES (NULL, ?, ?, ?, ?)",
                (conversation_id, message, reply, now),
            )
            db.execute(
                "INSERT INTO terms (rowid, message, reply) VALUES (?, ?, ?)",
                (added.lastrowid, " ".join(search_terms(message)), " ".join(search_terms(reply))),
            )
            db.execute(
                """DELETE FROM exchanges
                   WHERE id <= (SELECT id FROM exchanges ORDER BY id DESC LIMIT 1 OFFSET ?)""",
                (keep,),
            )

    def forget(self, conversation_id: str | None) -> int:
        with self._open() as db:
            db.execute("PRAGMA secure_delete = ON")
            forgotten = db.execute(
                "DELETE FROM exchanges WHERE conversation_id = coalesce(?, conversation_id)",
                (conversation_id,),
            ).rowcount
            # The index keeps deleted words until it is rebuilt.
            db.execute("INSERT INTO terms (terms) VALUES ('rebuild')")
            return forgotten

    @contextmanager
    def _open(self) -> Iterator[sqlite3.Connection]:
        self._path.parent.mkdir(exist_ok=True)
        with closing(sqlite3.connect(self._path, timeout=30, isolation_level="IMMEDIATE")) as db:
            db.row_factory = sqlite3.Row
            (found,) = db.execute("PRAGMA user_version").fetchone()
            if found > _FORMAT:
                message = "A newer version of chat wrote these conversations. Deploy that version."
                raise AgentError("newer_format", message, status=500)
            if found < _FORMAT:
                db.executescript(_SCHEMA)
            with db:
                yield db


def search_terms(text: str) -> list[str]:
    """Splits text into the terms by which exchanges are indexed and searched."""
    terms: list[str] = []
    for match in _TERM.finditer(text.casefold()):
        if run := match[1]:
            terms += [run[start : start + 2] for start in range(max(len(run) - 1, 1))]
        elif match[0] not in _STOP_WORDS:
            terms.append(match[0])
    return terms
