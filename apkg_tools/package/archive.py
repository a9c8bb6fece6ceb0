"""Unpacks an untrusted package safely."""

import gzip
import hashlib
import shutil
import struct
import tarfile
import zipfile
import zlib
from pathlib import Path

from apkg_tools.errors import PackageError
from apkg_tools.package.contents import ArchiveLimits, Contents, plan_contents
from apkg_tools.package.members import list_members
from apkg_tools.parsing.findings import printable

_DEFAULT_LIMITS = ArchiveLimits()
# What the standard library raises on broken archives. Other OSErrors are local faults.
_DAMAGE = (
    tarfile.TarError,
    zipfile.BadZipFile,
    gzip.BadGzipFile,
    zlib.error,
    struct.error,
    EOFError,
    ValueError,
    IndexError,
    NotImplementedError,
    RecursionError,
)


def unpack(package: Path, destination: Path, limits: ArchiveLimits = _DEFAULT_LIMITS) -> None:
    """Creates `destination`, with agent.yaml at its top. On failure it is not left behind."""
    try:
        file = package.open("rb")
    except OSError as error:
        raise PackageError(f"{package}: {error.strerror}. Give an .apkg file.") from error
    with file:
        limits.check_packed(package.stat().st_size)
        try:
            contents = plan_contents(list_members(file, limits.files), limits)
            destination.mkdir(parents=True)
            try:
                _write(contents, destination)
            except BaseException:
                shutil.rmtree(destination)
                raise
        except _DAMAGE as error:
            raise PackageError(
                f"The package is cut off or damaged ({printable(str(error)[:200])}). "
                "Copy or build it again."
            ) from error


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return f"sha256:{hashlib.file_digest(file, 'sha256').hexdigest()}"


def _write(contents: Contents, destination: Path) -> None:
    """Writes the files with fixed modes, ignoring the archive's special bits and the umask."""
    destination.chmod(0o755)
    for parts in contents.folders:
        destination.joinpath(*parts).mkdir()
        destination.joinpath(*parts).chmod(0o755)
    written: dict[object, Path] = {}
    for parts, member in contents.members.items():
        path = destination.joinpath(*parts)
        if member.kind == "link":
            path.symlink_to(member.target)
            continue
        # A hard link is copied from disk: going back in a gzip stream means starting it again.
        original = written.setdefault(member.open, path)
        source = member.open() if original is path else original.open("rb")
        with source, path.open("xb") as file:
            shutil.copyfileobj(source, file)
        path.chmod(0o755 if member.executable else 0o644)
