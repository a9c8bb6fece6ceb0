"""Checks the database, and the packages that it names. No check changes a file."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from par_supervisor.core.data_folder import DataFolder
from par_supervisor.core.errors import CannotServe, StoreDamaged, storage_failure
from par_supervisor.store.database import format_of
from par_supervisor.store.stamp import Stamp, check_stamp
from par_wire.errors import AgentError

# What a start reads anyway. Runs can take gigabytes, so they are left to the full check.
_SMALL_TABLES = ("agents", "packages", "secrets", "tokens")
_WAL_HEADER_SIZE = 32
_WAL_MAGIC = (b"\x37\x7f\x06\x82", b"\x37\x7f\x06\x83")
_NO_BACKUP = (
    "With no backup, serve from a new --data-dir, deploy again the packages/*/package.apkg that "
    "you need, and copy workspaces/ over."
)


def check_before_serving(data: DataFolder) -> None:
    """The quick check. It comes before anything in the folder is written or cleared away."""
    try:
        if has_store(data):
            expected = Stamp.of_folder(data)
            with read_only(data.database) as db:
                check_database(db, expected, full=False)
    except AgentError as error:
        raise CannotServe(f"Nothing in {data.root} was changed. {error.message}") from None


def has_store(data: DataFolder) -> bool:
    """False for a new folder, and for one whose first start ended before it stored anything."""
    with _as_storage_failure():
        if data.stamp.exists() or any(data.packages.glob("*/package.apkg")):
            return True
        if not _size(data.database):
            return False
    with read_only(data.database) as db:
        return bool(db.execute("SELECT 1 FROM sqlite_master LIMIT 1").fetchall())


@contextmanager
def read_only(database: Path) -> Iterator[sqlite3.Connection]:
    """Open a database that this process is not serving from, and leave its files as they are.

    `mode=ro` alone would create the write-ahead log and its index, and leave them behind.
    """
    with _as_storage_failure():
        require_content(database)
        if not _may_hold_commits(Path(f"{database}-wal")):
            how, locking = "immutable=1", "NORMAL"
        elif Path(f"{database}-shm").exists():
            how, locking = "readonly_shm=1", "NORMAL"
        else:  # In exclusive mode SQLite builds the index in memory. This VFS takes no real lock.
            how, locking = "vfs=unix-none", "EXCLUSIVE"
        with closing(sqlite3.connect(f"{database.as_uri()}?mode=ro&{how}", uri=True)) as db:
            db.execute(f"PRAGMA locking_mode = {locking}")
            yield db


def require_content(database: Path) -> None:
    """Call this before opening it: SQLite takes an empty file for new, and deletes its log."""
    if not _size(database):
        raise _lost("is empty" if database.exists() else "is missing")


def check_database(db: sqlite3.Connection, expected: Stamp | None, *, full: bool = True) -> None:
    """Raise StoreDamaged unless it is PAR's, whole, and no older than the expected stamp."""
    tables = {name for (name,) in db.execute("SELECT name FROM sqlite_master")}
    if not tables:
        raise _lost("is empty, or has lost its par.db-wal")
    if not (tables.issuperset(_SMALL_TABLES) or "stamp" in tables):
        raise _lost("is not PAR's database")
    format_of(db)
    check_stamp(Stamp.of_database(db), expected)
    checks = ["integrity_check(1)"] if full else [f"quick_check({name})" for name in _SMALL_TABLES]
    for check in checks:
        if (verdict := db.execute(f"PRAGMA {check}").fetchall()[0][0]) != "ok":
            raise StoreDamaged(f"SQLite finds par.db malformed ({verdict.splitlines()[-1]})")
    if db.execute("PRAGMA foreign_key_check(agents)").fetchall():
        raise StoreDamaged("par.db has lost the record of an agent's package")


def check_packages(db: sqlite3.Connection, data: DataFolder) -> list[str]:
    """Raise StoreDamaged if a needed package is lost. Returns a warning for each other lost one."""
    lost = lost_packages(db, data)
    if needed := [package for package, needed in lost if needed]:
        named = ", ".join(needed[:10]) + (" and more" if needed[10:] else "")
        raise StoreDamaged(
            f"the stored package of {named} is missing or altered",
            "To repair that, deploy it again, or remove the agent. Or use `par-supervisor restore` "
            "to put a backup into a new --data-dir.",
        )
    return [f"The stored package of {package} is missing or altered." for package, _ in lost]


def lost_packages(db: sqlite3.Connection, data: DataFolder) -> list[tuple[str, bool]]:
    """Each missing or altered package, as `NAME VERSION`, and whether its agent needs it to serve.

    An earlier version is needed only for a rollback, and a start stores a shipped agent's again.
    A canary that can't start is dropped. A backup may be of a format that had no canaries.
    """
    has_rollouts = db.execute("SELECT 1 FROM sqlite_master WHERE name = 'rollouts'").fetchone()
    canary = ", (SELECT digest FROM rollouts WHERE agent = name)" if has_rollouts else ""
    rows = db.execute(
        "SELECT name || ' ' || json_extract(manifest, '$.version'), packages.digest,"
        " packages.digest = agents.digest AND NOT bundled"
        f" FROM agents JOIN packages ON packages.digest IN (agents.digest, previous_digest{canary})"
        " ORDER BY name"
    ).fetchall()
    return [(package, needed) for package, digest, needed in rows if not data.has_package(digest)]


@contextmanager
def _as_storage_failure() -> Iterator[None]:
    try:
        yield
    except (OSError, sqlite3.Error) as error:
        raise storage_failure(error) from None


def _lost(how: str) -> StoreDamaged:
    return StoreDamaged(f"par.db {how}", f"{StoreDamaged.RESTORE} {_NO_BACKUP}")


def _may_hold_commits(wal: Path) -> bool:
    """False for a log that SQLite takes for empty, such as the bare header that a kill can leave.

    With `readonly_shm`, it would retry such a log for 10 s and then fail with "locking protocol".
    """
    try:
        with wal.open("rb") as file:
            start = file.read(_WAL_HEADER_SIZE + 1)
    except FileNotFoundError:
        return False
    return len(start) > _WAL_HEADER_SIZE and start.startswith(_WAL_MAGIC)


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0
