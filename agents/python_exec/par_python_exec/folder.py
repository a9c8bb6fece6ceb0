"""A session's files. Its code can replace any of them with a link, so no link is followed."""

import contextlib
import errno
import os
import shutil
import stat
import subprocess
from collections.abc import Generator, Iterator
from typing import NamedTuple

MAX_DEPTH = 32
MAX_ENTRIES = 20_000

_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_CACHES = {"__pycache__", ".pytest_cache", ".hypothesis", ".mypy_cache", ".ruff_cache"}


class FileVersion(NamedTuple):
    size: int
    changed: int
    inode: int


class Listing(NamedTuple):
    files: dict[str, FileVersion]
    complete: bool


class Folder:
    def __init__(self, root: str) -> None:
        self._top = os.path.join(root, os.urandom(8).hex())
        self.path = os.path.join(self._top, "files")
        self.scratch = os.path.join(self._top, "tmp")
        for path in (self._top, self.path, self.scratch):
            os.mkdir(path, 0o700)

    def write(self, path: str, data: bytes) -> None:
        with self._parent_of(path, create=True) as (parent, name):
            with contextlib.suppress(FileNotFoundError):
                os.unlink(name, dir_fd=parent)  # it may be a link or a FIFO
            flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
            with open(os.open(name, flags, 0o644, dir_fd=parent), "wb") as file:
                file.write(data)

    def read(self, path: str, offset: int, limit: int) -> tuple[bytes, int]:
        """Up to `limit` bytes of a regular file, and its whole size."""
        with self._parent_of(path, create=False) as (parent, name):
            # O_PATH pins the file without opening it, so the check holds for what is then read.
            pinned = os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=parent)
        try:
            status = os.fstat(pinned)
            if not stat.S_ISREG(status.st_mode):
                raise OSError(errno.EINVAL, "Not a regular file")
            with open(f"/proc/self/fd/{pinned}", "rb") as file:
                file.seek(min(offset, status.st_size))
                return file.read(min(limit, status.st_size)), status.st_size
        finally:
            os.close(pinned)

    def list(self, max_entries: int = MAX_ENTRIES) -> Listing:
        files: dict[str, FileVersion] = {}
        with contextlib.closing(_walk(self.path, None, "")) as entries:
            for count, (path, status) in enumerate(entries):
                if count >= max_entries:
                    return Listing(files, complete=False)
                # A name must be valid UTF-8 to serve as a key in JSON.
                is_utf8 = path.isascii() or path.encode(errors="replace").decode() == path
                if stat.S_ISREG(status.st_mode) and is_utf8:
                    files[path] = FileVersion(status.st_size, status.st_ctime_ns, status.st_ino)
        return Listing(files, complete=True)

    def is_empty(self) -> bool:
        """Takes half the system calls of `list`. Through a link, it would learn only this."""
        try:
            with os.scandir(self.path) as entries:
                return next(entries, None) is None
        except OSError:
            return False

    def remove(self) -> None:
        remove_tree(self._top)

    @contextlib.contextmanager
    def _parent_of(self, path: str, create: bool) -> Iterator[tuple[int, str]]:
        *folders, name = path.split("/")
        parent = os.open(self.path, _FOLDER)
        try:
            for folder in folders:
                if create:
                    with contextlib.suppress(FileExistsError):
                        os.mkdir(folder, dir_fd=parent)
                outer, parent = parent, os.open(folder, _FOLDER, dir_fd=parent)
                os.close(outer)
            yield parent, name
        finally:
            os.close(parent)


def remove_tree(path: str) -> None:
    with contextlib.suppress(RecursionError):
        shutil.rmtree(path, ignore_errors=True)
    if os.path.exists(path):  # nested too deeply for Python, or made unreadable
        for command in (["chmod", "-R", "u+rwX"], ["rm", "-rf"]):
            subprocess.run([*command, "--", path], stderr=subprocess.DEVNULL, check=False)


def _walk(
    name: str, parent: int | None, prefix: str
) -> Generator[tuple[str, os.stat_result], None, None]:
    try:
        folder = os.open(name, _FOLDER, dir_fd=parent)
    except OSError:
        return
    try:
        with os.scandir(folder) as entries:
            for entry in entries:
                try:
                    status = entry.stat(follow_symlinks=False)
                except OSError:
                    continue
                yield prefix + entry.name, status
                is_folder = stat.S_ISDIR(status.st_mode)
                if is_folder and entry.name not in _CACHES and prefix.count("/") < MAX_DEPTH - 1:
                    yield from _walk(entry.name, folder, f"{prefix}{entry.name}/")
    finally:
        os.close(folder)
