"""Outlines and vectors on disk, keyed by the content they were made from."""

import hashlib
import logging
import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path

FORMAT = 1
LARGEST_BYTES = 512 * 2**20

logger = logging.getLogger(__name__)


def content_key(kind: str, text: str) -> bytes:
    return hashlib.sha256(f"{kind}\0{text}".encode()).digest()


class Cache:
    """A SQLite cache. Its errors are only logged, since every entry can be computed again."""

    def __init__(self, folder: Path, largest_bytes: int = LARGEST_BYTES) -> None:
        self._file = folder / f"index-{FORMAT}.sqlite"
        self._largest_bytes = largest_bytes

    def get(self, keys: Iterable[bytes]) -> dict[bytes, bytes]:
        select = "SELECT key, value FROM entries WHERE key = ?"
        try:
            with self._open() as database:
                database.execute("BEGIN")
                return dict(row for key in keys for row in database.execute(select, (key,)))
        except (sqlite3.Error, OSError) as error:
            self._recover(error)
            return {}

    def put(self, values: Mapping[bytes, bytes]) -> None:
        try:
            with self._open() as database:
                database.executemany("REPLACE INTO entries VALUES (?, ?)", values.items())
                pages, free, size = (
                    database.execute(f"PRAGMA {name}").fetchone()[0]
                    for name in ("page_count", "freelist_count", "page_size")
                )
                if (pages - free) * size > self._largest_bytes:
                    database.execute(
                        "DELETE FROM entries WHERE rowid <= (SELECT avg(rowid) FROM entries)"
                    )
        except (sqlite3.Error, OSError) as error:
            self._recover(error)

    @contextmanager
    def _open(self) -> Iterator[sqlite3.Connection]:
        self._file.parent.mkdir(parents=True, exist_ok=True)
        with closing(sqlite3.connect(self._file)) as database, database:
            database.execute("PRAGMA synchronous = OFF")
            if database.execute("PRAGMA user_version").fetchone()[0] != FORMAT:
                database.execute("CREATE TABLE IF NOT EXISTS entries (key PRIMARY KEY, value)")
                database.execute(f"PRAGMA user_version = {FORMAT}")
            yield database

    def _recover(self, error: Exception) -> None:
        logger.warning("The code index %s could not be used: %s", self._file, error)
        if getattr(error, "sqlite_errorname", "") in ("SQLITE_CORRUPT", "SQLITE_NOTADB"):
            self._file.unlink(missing_ok=True)
