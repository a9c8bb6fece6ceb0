"""Copies files that may be changing, from folders whose content is not trusted.

Each name is opened relative to its folder's descriptor, so no link is followed even if an agent
swaps one in meanwhile. Content goes to a spool first, as a tar member starts with its size.
"""

import errno
import os
import stat
import tarfile
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from par_supervisor.features.backup import sqlite_locks
from par_supervisor.features.backup.archive import CHUNK, Entry

_ATTEMPTS = 3
_DEEPEST = 100
_LONGEST_PATH = 3000  # Leaves room for the data folder's own path within Linux's 4,096 bytes.
_LARGE = 2**30
_SPARSE_RATIO = 100
_OPEN = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY
# What opening a name gives when it has just been deleted, or replaced by another kind of thing.
_GONE = (errno.ENOENT, errno.ELOOP, errno.ENOTDIR, errno.ENXIO, errno.EINVAL, errno.ESTALE)


@dataclass(frozen=True)
class _Folder:
    descriptor: int
    path: str  # In the archive, with a slash at its end unless it is the top.

    def open_file(self, name: str, stack: ExitStack) -> int | None:
        """None unless it is a regular file. Closing the stack also drops its locks."""
        try:
            if not stat.S_ISREG(os.lstat(name, dir_fd=self.descriptor).st_mode):
                return None
            descriptor = os.open(name, _OPEN, dir_fd=self.descriptor)
        except OSError as error:
            if error.errno in (*_GONE, errno.ENAMETOOLONG):
                return None
            raise
        stack.callback(os.close, descriptor)
        return descriptor if stat.S_ISREG(os.fstat(descriptor).st_mode) else None


class Copier:
    def __init__(self, spool_folder: Path, warn: Callable[[str, str], None]) -> None:
        self._spool_folder = spool_folder
        self._warn = warn

    def entries(self, root: Path, path: str) -> Iterator[Entry]:
        """What is at this path and beneath it. The operator may have made the path a link."""
        real = (root / path).resolve()
        parent, slash, _ = path.rpartition("/")
        top = _Folder(os.open(real.parent, os.O_RDONLY | os.O_DIRECTORY), parent + slash)
        try:
            for member, content in self._visit(top, real.name, set()):
                member.name = path + member.name.removeprefix(top.path + real.name)
                yield member, content
        finally:
            os.close(top.descriptor)

    def _visit(self, folder: _Folder, name: str, taken: set[str]) -> Iterator[Entry]:
        path = folder.path + name
        try:
            status = os.lstat(name, dir_fd=folder.descriptor)
            if path.count("/") > _DEEPEST or len(os.fsencode(path)) > _LONGEST_PATH:
                self._warn(path, "left out: its path is too long or too deep")
            elif stat.S_ISDIR(status.st_mode):
                yield from self._folder(folder, name)
            elif stat.S_ISREG(status.st_mode):
                yield from self._file(folder, name, taken)
            elif stat.S_ISLNK(status.st_mode):
                link = describe(path, status, tarfile.SYMTYPE)
                link.linkname = os.readlink(name, dir_fd=folder.descriptor)
                yield link, None
            else:
                self._warn(path, "left out: it is a pipe, socket or device")
        except PermissionError:
            self._warn(path, "left out: its permissions forbid reading it")
        except _TooSparse:
            self._warn(path, "left out: it is over 1GB, and nearly all holes")
        except OSError as error:
            # A spool's failure names no file of this folder, and must fail the backup.
            if error.errno not in _GONE or error.filename != name:
                raise

    def _folder(self, parent: _Folder, name: str) -> Iterator[Entry]:
        descriptor = os.open(name, _OPEN | os.O_DIRECTORY, dir_fd=parent.descriptor)
        try:
            path = parent.path + name
            yield describe(path, os.fstat(descriptor), tarfile.DIRTYPE), None
            taken: set[str] = set()
            # Sorted, a database comes before the journals that are copied with it.
            for child in sorted(set(os.listdir(descriptor))):
                if child not in taken:
                    yield from self._visit(_Folder(descriptor, path + "/"), child, taken)
        finally:
            os.close(descriptor)

    def _file(self, folder: _Folder, name: str, taken: set[str]) -> Iterator[Entry]:
        with ExitStack() as spools:
            # Locks are dropped before anything is sent, so a slow client holds up no agent.
            with ExitStack() as opened:
                descriptor = folder.open_file(name, opened)
                if descriptor is None:
                    return
                journals: list[str] = []
                if sqlite_locks.is_database(descriptor):
                    journals = [name + suffix for suffix in sqlite_locks.JOURNALS]
                    taken.update(journals, [name + sqlite_locks.WAL_INDEX])
                held = bool(journals) and sqlite_locks.hold_database(descriptor)
                for _ in range(_ATTEMPTS):
                    spools.close()
                    copies, whole = self._attempt(folder, name, descriptor, journals, held, spools)
                    if whole:
                        break
                else:
                    self._warn(folder.path + name, "kept changing, so its copy may be torn")
            yield from copies

    def _attempt(
        self,
        folder: _Folder,
        name: str,
        descriptor: int,
        journals: list[str],
        held: bool,
        spools: ExitStack,
    ) -> tuple[list[Entry], bool]:
        """Copies of a file and its journals, and whether they show one moment."""
        with ExitStack() as opened:
            index_name = name + sqlite_locks.WAL_INDEX
            index = folder.open_file(index_name, opened) if held else None
            held = held and (index is None or sqlite_locks.hold_log(index))
            files = {name: descriptor}
            for journal in journals:
                if (found := folder.open_file(journal, opened)) is not None:
                    files[journal] = found
            watched = [descriptor] if held else list(files.values())
            before = list(map(_stamp, watched))
            copies = [self._copy(folder.path + key, file, spools) for key, file in files.items()]
            # A first connection may have made an index since, and checkpointed unhindered.
            missed = held and index is None and folder.open_file(index_name, opened) is not None
            return copies, not missed and before == list(map(_stamp, watched))

    def _copy(self, path: str, descriptor: int, spools: ExitStack) -> Entry:
        status = os.fstat(descriptor)
        if status.st_size > max(_LARGE, _SPARSE_RATIO * status.st_blocks * 512):
            raise _TooSparse
        spool: IO[bytes] = spools.enter_context(
            tempfile.SpooledTemporaryFile(8 * CHUNK, dir=str(self._spool_folder))  # noqa: SIM115
        )
        member = describe(path, status, tarfile.REGTYPE)
        # Never past its size at the start: a file can grow faster than it is read.
        while chunk := os.pread(descriptor, min(CHUNK, status.st_size - member.size), member.size):
            member.size += spool.write(chunk)
        spool.seek(0)
        return member, spool


class _TooSparse(Exception):
    """It takes no room in the workspace, but its copy would fill the disk."""


def describe(path: str, status: os.stat_result, kind: bytes) -> tarfile.TarInfo:
    member = tarfile.TarInfo(path)
    member.type, member.mode, member.mtime = kind, status.st_mode & 0o777, int(status.st_mtime)
    return member


def _stamp(descriptor: int) -> tuple[int, ...]:
    """What changes when the file is written. Not the ctime, which a harmless rename moves too."""
    status = os.fstat(descriptor)
    return status.st_size, status.st_mtime_ns
