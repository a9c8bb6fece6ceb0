"""One caller's memories, in a SQLite file of their own."""

import json
import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path

from pydantic import BaseModel, JsonValue

from par_worker import AgentError
from par_worker.search import Embedding, Index, Subset

Metadata = dict[str, JsonValue]

_FORMAT = 1
# With AUTOINCREMENT no number is used twice, so a late vector can't land on another memory.
_TABLES = (
    """CREATE TABLE IF NOT EXISTS memories (number INTEGER PRIMARY KEY AUTOINCREMENT,
       id TEXT NOT NULL UNIQUE, text TEXT NOT NULL, metadata TEXT NOT NULL)""",
    """CREATE TABLE IF NOT EXISTS labels (label TEXT, number INTEGER,
       PRIMARY KEY (label, number)) WITHOUT ROWID""",
    "CREATE INDEX IF NOT EXISTS labels_by_number ON labels (number)",
    f"PRAGMA user_version = {_FORMAT}",
)


class Memory(BaseModel):
    id: str
    text: str
    metadata: Metadata
    score: float


class Store:
    """Its methods block, so call them in a thread."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def add(self, memories: Mapping[str, tuple[str, Metadata]]) -> None:
        """Stores each text and its metadata, unless that id is there already."""
        with self._open(write=True) as (db, index):
            for id_, (text, metadata) in memories.items():
                row = (id_, text, json.dumps(metadata))
                added = db.execute("INSERT OR IGNORE INTO memories VALUES (NULL, ?, ?, ?)", row)
                if added.rowcount and (number := added.lastrowid):
                    labels = [(label, number) for label in _labels(metadata)]
                    db.executemany("INSERT INTO labels VALUES (?, ?)", labels)
                    index.put(number, text)

    def search(
        self, query: str, count: int, embedding: Embedding | None, metadata: Metadata
    ) -> list[Memory]:
        select = "SELECT id, text, metadata FROM memories WHERE number = ?"
        with self._open() as (db, index):
            return [
                Memory(id=id_, text=text, metadata=json.loads(stored), score=round(hit.score, 4))
                for hit in index.rank(query, count, embedding, _having(metadata))
                for id_, text, stored in db.execute(select, (hit.id,))
            ]

    def erase(self, id_: str | None, metadata: Metadata) -> int:
        """Erases the memory with that id, or else all that have this metadata."""
        chosen = _having(metadata) or Subset("SELECT number FROM memories WHERE id = ?", [id_])
        with self._open(write=True) as (db, index):
            numbers = db.execute(chosen.sql, tuple(chosen.parameters)).fetchall()
            db.executemany("DELETE FROM memories WHERE number = ?", numbers)
            db.executemany("DELETE FROM labels WHERE number = ?", numbers)
            for (number,) in numbers:
                index.remove(number)
            index.purge()  # Also if nothing matched, to finish a call that was cut short.
            return len(numbers)

    def unembedded(self, model: str, count: int) -> dict[int, str]:
        """Some texts that have no vector from this model, by number."""
        select = "SELECT number, text FROM memories WHERE number = ?"
        with self._open() as (db, index):
            return dict(db.execute(select, (n,)).fetchone() for n in index.unembedded(model, count))

    def set_vectors(self, model: str, vectors: Mapping[int, bytes]) -> None:
        with self._open(write=True) as (_, index):
            index.set_vectors(model, vectors)

    def count(self, model: str) -> tuple[int, int]:
        """How many memories there are, and how many have no vector from this model."""
        with self._open() as (db, index):
            (total,) = db.execute("SELECT count(*) FROM memories").fetchone()
            return total, len(index.unembedded(model))

    @contextmanager
    def _open(self, write: bool = False) -> Iterator[tuple[sqlite3.Connection, Index]]:
        """One transaction."""
        self.path.parent.mkdir(exist_ok=True)
        with closing(sqlite3.connect(self.path, timeout=60)) as db, db:
            db.execute("PRAGMA secure_delete = ON")  # Deleted text is overwritten with zeros.
            index = Index(db, {"text": 1})
            (found,) = db.execute("PRAGMA user_version").fetchone()
            if found > _FORMAT:
                message = "A newer version of memory wrote these memories. Deploy that version."
                raise AgentError("newer_format", message, status=500)
            db.execute("BEGIN IMMEDIATE" if write or found < _FORMAT else "BEGIN")
            if found < _FORMAT:
                index.create_tables()
                for statement in _TABLES:
                    db.execute(statement)
            yield db, index


def _labels(metadata: Metadata) -> list[str]:
    """Each key with its value, as one text that is equal when they are."""
    return [json.dumps(pair, sort_keys=True) for pair in metadata.items()]


def _having(metadata: Metadata) -> Subset | None:
    selects = ["SELECT number FROM labels WHERE label = ?"] * len(metadata)
    return Subset(" INTERSECT ".join(selects), _labels(metadata)) if metadata else None
