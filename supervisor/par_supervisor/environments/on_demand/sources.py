"""The supervisor's copy of a project that a worker sent."""

import hashlib
import io
import os
import re
import stat
import zipfile
from pathlib import Path

from apkg_tools.errors import PackageError
from apkg_tools.parsing.units import format_size
from par_wire.messages import MOST_PROJECT_FILES

_LARGEST_LISTING = 16 * 2**20
_DEEPEST = 64
# Python files that a build is likely to run or read, and not just point to.
_READ_BY_BUILDS = re.compile(r"setup|build|version|about")


class _Archive(io.FileIO):
    """zipfile reads the list of files in one piece, and keeps an object for each."""

    def read(self, size: int | None = -1, /) -> bytes:
        if size is not None and size > _LARGEST_LISTING:
            raise zipfile.BadZipFile("its list of files is too long")
        return super().read(_LARGEST_LISTING if size is None or size < 0 else size)


def unpack(archive: Path, target: Path, limit: int) -> None:
    """The worker can change its archive, or put a link or a FIFO in its place."""
    target.mkdir()
    try:
        flags = os.O_NOFOLLOW | os.O_NONBLOCK
        with _Archive(archive, opener=lambda path, usual: os.open(path, usual | flags)) as file:
            status = os.fstat(file.fileno())
            if not stat.S_ISREG(status.st_mode):
                raise zipfile.BadZipFile("it is not a file")
            too_large = PackageError(
                f"The project is over {format_size(limit)} (--max-unpacked) or "
                f"{MOST_PROJECT_FILES:,} files or folders. Leave out its data."
            )
            if status.st_size > limit + _LARGEST_LISTING:
                raise too_large
            with zipfile.ZipFile(file) as zipped:
                members = zipped.infolist()
                if len(members) > MOST_PROJECT_FILES or sum(m.file_size for m in members) > limit:
                    raise too_large
                if _has_too_many_folders(zipped.namelist()):
                    raise too_large
                if any(member.compress_type != zipfile.ZIP_STORED for member in members):
                    raise zipfile.BadZipFile("it is compressed")
                zipped.extractall(target)
    except zipfile.BadZipFile as error:
        raise PackageError(f"The project's archive can't be read: {error}.") from None


def _has_too_many_folders(names: list[str]) -> bool:
    folders: set[tuple[str, ...]] = set()
    for name in names:
        *parts, _ = name.split("/")
        if len(parts) > _DEEPEST:
            raise PackageError(f"The project is over {_DEEPEST} folders deep. Leave out its data.")
        folders.update(tuple(parts[: depth + 1]) for depth in range(len(parts)))
        if len(folders) > MOST_PROJECT_FILES:
            return True
    return False


def files_in(top: Path) -> set[Path]:
    return {
        Path(parent, name).relative_to(top) for parent, _, names in os.walk(top) for name in names
    }


def fingerprint(top: Path) -> str:
    """A hash of what decides an editable install. Editing or adding a module leaves it the same."""
    parts = set()
    for path in files_in(top):
        if path.suffix != ".py" or _READ_BY_BUILDS.search(path.name):
            with open(top / path, "rb") as file:
                parts.add((str(path), hashlib.file_digest(file, "sha256").hexdigest()))
        else:
            parts.add((str(path if path.name == "__init__.py" else path.parent), ""))
    return hashlib.sha256(ascii(sorted(parts)).encode()).hexdigest()
