"""Unpacks a backup into an empty data folder."""

import os
import shutil
import sqlite3
import tarfile
from pathlib import Path
from typing import IO

from par_supervisor.core.data_folder import DataFolder, remove_tree
from par_supervisor.core.errors import StoreDamaged
from par_supervisor.features.backup.archive import CHUNK, BadBackup, Reader, damaged
from par_supervisor.store.checks import check_database, lost_packages, read_only
from par_supervisor.store.secrets import KeyMissing, read_secrets
from par_supervisor.store.secrets_key import Keys, own_key
from par_supervisor.store.stamp import Stamp
from par_wire.disk import flush_to_disk

_MAY_BE_THERE = {"lock", "lost+found"}


def restore(source: IO[bytes], data: DataFolder) -> list[str]:
    """Returns warnings, with those from when it was taken. A failure leaves the folder empty."""
    if data.root.is_dir() and _contents(data.root):
        raise BadBackup(
            f"{data.root} is not empty. Move it aside, or give --data-dir a new folder."
        )
    data.lock()
    reader = Reader(source)
    try:
        warnings = _unpack(reader, data)
    except BaseException:
        for path in _contents(data.root):
            if path.is_dir() and not path.is_symlink():
                remove_tree(path)
            else:
                path.unlink()
        raise
    return reader.warnings + warnings


def _contents(folder: Path) -> list[Path]:
    return [path for path in folder.iterdir() if path.name not in _MAY_BE_THERE]


def _unpack(reader: Reader, data: DataFolder) -> list[str]:
    # `serve` refuses a folder with packages and no database, so the database appears last.
    draft = data.database.with_suffix(".restoring")
    folders: dict[str, tarfile.TarInfo] = {}
    for member, content in reader:
        parent, slash, name = member.name.rpartition("/")
        # Only into a folder made here, so never through a link or out of the data folder.
        if (slash and parent not in folders) or name in ("", ".", ".."):
            raise damaged(f"{member.name[:200]!r} is outside its folders")
        path = draft if member.name == data.database.name else data.root / member.name
        if member.isdir():
            path.mkdir(mode=0o700)
            folders[member.name] = member
        elif member.issym() and member.name.startswith(f"{data.workspaces.name}/"):
            path.symlink_to(member.linkname)
        elif content is not None:
            with open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
                shutil.copyfileobj(content, file, CHUNK)
            _set_metadata(path, member)
        else:
            raise damaged(f"{member.name[:200]!r} is not a file or a folder")
    if not draft.is_file():
        raise damaged("it has no database")
    stamp, warnings = _check(draft, data)
    for name, member in reversed(folders.items()):
        _set_metadata(data.root / name, member)
    if stamp is not None:
        stamp.write(data)
    os.sync()
    draft.rename(data.database)
    flush_to_disk(data.root)
    return warnings


def _check(database: Path, data: DataFolder) -> tuple[Stamp | None, list[str]]:
    """The archive's checksum shows only that it holds what was put in, which may be damaged."""
    try:
        with read_only(database) as db:
            check_database(db, None)
            # No reason to refuse it: release 7583088 took backups without checking the packages.
            return Stamp.of_database(db), _key_warnings(db, data) + [
                f"The stored package of {package} is missing or altered. Deploy that agent again."
                for package, needed in lost_packages(db, data)
                if needed
            ]
    except StoreDamaged as error:
        raise BadBackup(
            f"The store in this backup is damaged: {error.cause}. Use another backup, or take "
            "what you need out of this one with tar."
        ) from None


def _key_warnings(db: sqlite3.Connection, data: DataFolder) -> list[str]:
    try:
        read_secrets(db, data, Keys([], own_key(data)))
    except KeyMissing:
        return [
            "The key of the secrets is not in this backup. Serve it with the PAR_SECRETS_KEY or "
            "--secrets-key-file that was in use when it was taken."
        ]
    return []


def _set_metadata(path: Path, member: tarfile.TarInfo) -> None:
    os.utime(path, (member.mtime, member.mtime))
    path.chmod(member.mode & 0o777)
