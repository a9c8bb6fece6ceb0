"""What goes into a backup. The rest of the data folder is rebuilt from it."""

import os
import sqlite3
import tarfile
from collections.abc import Generator, Iterator
from contextlib import closing
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path

from par_supervisor.core.data_folder import DataFolder
from par_supervisor.core.errors import storage_failure
from par_supervisor.features.backup.archive import Entry, pack
from par_supervisor.features.backup.files import Copier, describe
from par_supervisor.store.checks import check_database, check_packages, require_content
from par_supervisor.store.database import connect
from par_supervisor.store.stamp import Stamp

_MOST_WARNINGS = 1000


def snapshot_database(data: DataFolder, destination: Path) -> list[str]:
    """Copy the database, then check the copy and the packages that it names. Returns warnings.

    The copy is one step, which is one read transaction. Writers don't wait for it.
    """
    expected = Stamp.of_folder(data)
    require_content(data.database)
    destination.touch(mode=0o600)
    try:
        with (
            closing(connect(data.database)) as source,
            closing(sqlite3.connect(destination)) as copy,
        ):
            source.backup(copy)
            check_database(copy, expected)
            return check_packages(copy, data)
    except sqlite3.Error as error:
        raise storage_failure(error) from None


def backup_bytes(
    data: DataFolder, snapshot: Path, warnings: list[str]
) -> Generator[bytes, None, None]:
    """The archive, in chunks. No package may be collected between the snapshot and its end."""
    about = {
        "par": version("par-supervisor"),
        "created": datetime.now(UTC).isoformat(timespec="seconds"),
    }
    with closing(_entries(data, snapshot, warnings)) as entries:
        yield from pack(entries, about, warnings)


def _entries(data: DataFolder, snapshot: Path, warnings: list[str]) -> Generator[Entry, None, None]:
    def warn(path: str, problem: str) -> None:
        if len(warnings) < _MOST_WARNINGS:
            warnings.append(f"{path[:300]!r} {problem}.")
        elif len(warnings) == _MOST_WARNINGS:
            warnings.append("There are more such files.")

    copier = Copier(snapshot.parent, warn)

    def take(path: Path, copier: Copier = copier) -> Iterator[Entry]:
        return copier.entries(data.root, str(path.relative_to(data.root)))

    def bare(folder: Path) -> Entry:
        return describe(str(folder.relative_to(data.root)), folder.stat(), tarfile.DIRTYPE), None

    with open(snapshot, "rb") as file:
        status = os.fstat(file.fileno())
        member = describe(data.database.name, status, tarfile.REGTYPE)
        member.size = status.st_size
        yield member, file
    yield from take(data.admin_token)
    yield from take(data.secrets_key)
    yield bare(data.packages)
    for archive in sorted(data.packages.glob("*/package.apkg")):
        yield bare(archive.parent)
        yield from take(archive)
    yield bare(data.environments)
    yield from take(data.resolved)
    yield from take(data.workspaces)
    # Logs are only appended to, so one that changed is still good.
    yield from take(data.logs, Copier(snapshot.parent, lambda path, problem: None))
