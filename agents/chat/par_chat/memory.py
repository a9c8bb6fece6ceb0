"""Stores exchanges in a file for each user, so no user's words affect another's search."""

import hashlib
import json
import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from datetime import UTC, datetime

from pydantic import BaseModel

from par_worker import AgentError, Context
from par_worker.search import Embedding, Index

_FORMAT = 1
_EXCHANGES = (
    """CREATE TABLE IF NOT EXISTS exchanges (id INTEGER PRIMARY KEY, conversation_id TEXT NOT NULL,
       message TEXT NOT NULL, reply TEXT NOT NULL, time TEXT NOT NULL)""",
    "CREATE INDEX IF NOT EXISTS by_conversation ON exchanges (conversation_id, id)",
    """CREATE TRIGGER IF NOT EXISTS drop_terms AFTER DELETE ON exchanges
       BEGIN DELETE FROM terms WHERE rowid = old.id; END""",
    f"PRAGMA user_version = {_FORMAT}",
)
# Versions of chat that know nothing of vectors have the same format. These triggers keep the
# vectors right under such a version too, so a rollback loses nothing.
_VECTORS = (
    "INSERT OR IGNORE INTO vectors (id) SELECT id FROM exchanges",
    """CREATE TRIGGER IF NOT EXISTS add_vector AFTER INSERT ON exchanges
       BEGIN REPLACE INTO vectors (id) VALUES (new.id); END""",
    """CREATE TRIGGER IF NOT EXISTS drop_vector AFTER DELETE ON exchanges
       BEGIN DELETE FROM vectors WHERE id = old.id; END""",
)
_WEIGHTS = {"message": 2, "reply": 1}  # The user's words count twice as much as the model's.
# Some exchange is always the closest in meaning, however unrelated. This is a cosine of 0.3.
_LEAST_SCORE = 0.24


class Exchange(BaseModel):
    conversation_id: str
    message: str
    reply: str
    time: str


class Memory:
    """One user's stored exchanges. Its methods block, so call them in a thread."""

    def __init__(self, ctx: Context) -> None:
        owner = json.dumps([ctx.caller.agent, ctx.caller.principal]).encode()
        self.path = ctx.workspace / "conversations" / f"{hashlib.sha256(owner).hexdigest()}.db"

    def recent(self, conversation_id: str, count: int) -> list[Exchange]:
        """The conversation's latest `count` exchanges, oldest first."""
        with self._open() as db:
            rows = db.execute(
                "SELECT * FROM exchanges WHERE conversation_id = ? ORDER BY id DESC LIMIT ?",
                (conversation_id, count),
            )
            return [Exchange(**row) for row in rows][::-1]

    def count(self) -> int:
        with self._open() as db:
            return int(db.execute("SELECT count(*) FROM exchanges").fetchone()[0])

    def search(self, text: str, count: int, embedding: Embedding | None) -> list[Exchange]:
        """The best of those that share a word with the text, or are close to it in meaning."""
        with self._open() as db:
            return [
                Exchange(**row)
                for hit in Index(db, _WEIGHTS).rank(text, count, embedding)
                if hit.has_keyword or hit.score >= _LEAST_SCORE
                for row in db.execute("SELECT * FROM exchanges WHERE id = ?", (hit.id,))
            ]

    def unembedded(self, model: str, count: int) -> dict[int, str]:
        """What to embed of some exchanges that have no vector from this model, by id."""
        with self._open() as db:
            ids = Index(db, _WEIGHTS).unembedded(model, count)
            return {id_: text for id_ in ids if (text := _embeddable(db, id_))}

    def set_vectors(
        self, model: str, texts: Mapping[int, str], vectors: Mapping[int, bytes]
    ) -> None:
        """Leaves out an exchange that was forgotten meanwhile, since another may have its id."""
        with self._open() as db:
            db.execute("BEGIN IMMEDIATE")
            kept = {id_: vectors[id_] for id_ in texts if _embeddable(db, id_) == texts[id_]}
            Index(db, _WEIGHTS).set_vectors(model, kept)

    def add(self, conversation_id: str, message: str, reply: str, keep: int) -> None:
        now = datetime.now(UTC).isoformat(timespec="seconds")
        with self._open() as db:
            added = db.execute(
                "INSERT INTO exchanges VALUES (NULL, ?, ?, ?, ?)",
                (conversation_id, message, reply, now),
            )
            assert added.lastrowid
            Index(db, _WEIGHTS).put(added.lastrowid, message, reply)
            db.execute(
                """DELETE FROM exchanges
                   WHERE id <= (SELECT id FROM exchanges ORDER BY id DESC LIMIT 1 OFFSET ?)""",
                (keep,),
            )

    def forget(self, conversation_id: str | None) -> int:
        with self._open() as db:
            forgotten = db.execute(
                "DELETE FROM exchanges WHERE conversation_id = coalesce(?, conversation_id)",
                (conversation_id,),
            ).rowcount
            Index(db, _WEIGHTS).purge()
            return forgotten

    @contextmanager
    def _open(self) -> Iterator[sqlite3.Connection]:
        self.path.parent.mkdir(exist_ok=True)
        with closing(sqlite3.connect(self.path, timeout=30, isolation_level="IMMEDIATE")) as db:
            db.row_factory = sqlite3.Row
            db.execute("PRAGMA secure_delete = ON")
            (found,) = db.execute("PRAGMA user_version").fetchone()
            if found > _FORMAT:
                message = "A newer version of chat wrote these conversations. Deploy that version."
                raise AgentError("newer_format", message, status=500)
            if not db.execute("SELECT 1 FROM sqlite_master WHERE name = 'vectors'").fetchone():
                with db:
                    db.execute("BEGIN IMMEDIATE")
                    Index(db, _WEIGHTS).create_tables()
                    for statement in (*_EXCHANGES, *_VECTORS):
                        db.execute(statement)
            with db:
                yield db


def _embeddable(db: sqlite3.Connection, id_: int) -> str | None:
    row = db.execute("SELECT message, reply FROM exchanges WHERE id = ?", (id_,)).fetchone()
    return f"{row['message'][:600]}\n{row['reply'][:300]}" if row else None
