"""Opens the database and brings its format up to date."""

import sqlite3
from pathlib import Path

from par_supervisor.core.data_folder import on_network_disk
from par_supervisor.core.errors import CannotServe, storage_failure
from par_supervisor.store.migrations import MIGRATIONS


def open_database(
    path: Path, *, any_thread: bool = False, migrate: bool = True, commit: bool = True
) -> sqlite3.Connection:
    """In autocommit mode, for use on the event loop's thread. A commit is on disk on return.

    All migrations are one transaction. Without `commit`, the caller ends it, if there is one.
    """
    try:
        db = connect(path, any_thread=any_thread)
        version = format_of(db)
        db.executescript(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;"
            "PRAGMA foreign_keys = ON; PRAGMA secure_delete = ON;"
        )
        if migrate and (scripts := ";\n".join(MIGRATIONS[version:])):
            _migrate(db, scripts, version)
        if commit:
            db.commit()
    except sqlite3.Error as error:
        raise CannotServe(f"Can't open {path}. {storage_failure(error).message}") from None
    return db


def _migrate(db: sqlite3.Connection, scripts: str, version: int) -> None:
    try:
        db.executescript(f"BEGIN; {scripts}; PRAGMA user_version = {len(MIGRATIONS)};")
    except sqlite3.Error as error:
        if not error.sqlite_errorname.startswith(("SQLITE_ERROR", "SQLITE_CONSTRAINT")):
            raise  # The disk's fault, and not the script's.
        db.close()
        raise CannotServe(
            f"This PAR can't bring the database from format {version} to {len(MIGRATIONS)}: "
            f"{error}. The data is unchanged. Install the earlier PAR again, and report this."
        ) from None


def connect(path: Path, *, any_thread: bool = False) -> sqlite3.Connection:
    """A connection that leaves the database's format as it is."""
    # WAL's index is otherwise a mapped file, which a network disk can't keep coherent. This VFS
    # keeps it in memory, and locks every other process out of the database.
    uri = path.absolute().as_uri() + ("?vfs=unix-excl" if on_network_disk(path.parent) else "")
    return sqlite3.connect(uri, uri=True, isolation_level=None, check_same_thread=not any_thread)


def format_of(db: sqlite3.Connection) -> int:
    """Raises CannotServe for a format that only a later PAR knows."""
    version: int = db.execute("PRAGMA user_version").fetchone()[0]
    if version > len(MIGRATIONS):
        raise CannotServe(
            f"The database is in format {version}, and this PAR knows {len(MIGRATIONS)}. "
            "Upgrade PAR; the data is unchanged."
        )
    return version
