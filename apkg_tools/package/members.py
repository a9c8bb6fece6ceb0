"""Lists the members of a tar or zip file alike, without trusting what their headers claim."""

import gzip
import io
import os
import stat
import tarfile
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from tarfile import DIRTYPE, LNKTYPE, SYMTYPE
from typing import IO, Literal, cast

from apkg_tools.errors import PackageError, PackageTooLarge
from apkg_tools.layout import local_name

Kind = Literal["file", "folder", "link", "hard link", "device"]

# The libraries read whatever size of header an archive declares, so the bytes read are limited.
_HEADER_BYTES = 8 * 2**20
_TAR_HEADER_BYTES_EACH = 3 * 2**10
_ZIP_HEADER_BYTES_EACH = 256
_MOST_GLOBAL_HEADERS = 64
_LONGEST_LINK = 4096
_ZIP_ENCRYPTED, _ZIP_UTF8_NAMES, _ZIP_FROM_UNIX = 0x1, 0x800, 3
_TAR_KINDS: dict[bytes, Kind] = {DIRTYPE: "folder", SYMTYPE: "link", LNKTYPE: "hard link"}


@dataclass(frozen=True, slots=True)
class Member:
    name: str
    kind: Kind
    size: int
    executable: bool
    target: str
    open: Callable[[], IO[bytes]]


def list_members(file: IO[bytes], most_files: int) -> Iterator[Member]:
    """The members in order. Open them only once the listing has ended."""
    start = file.read(tarfile.BLOCKSIZE)
    file.seek(0)
    if start.startswith(b"\x1f\x8b"):
        return _tar_members(cast(IO[bytes], gzip.GzipFile(fileobj=file)))
    if start[257:262] == b"ustar":
        return _tar_members(file)
    if start.startswith(b"PK"):
        return _zip_members(file, most_files)
    found = "empty" if not start else "neither a gzip tarball, a tar file nor a zip file"
    raise PackageError(f"The package is {found}. Make one with `apkg build DIR`.")


class _ReadLimitedFile(io.RawIOBase):
    def __init__(self, file: IO[bytes], allowance: float) -> None:
        self.allowance = allowance
        self.last_read = b""
        self._file = file

    def read(self, size: int = -1) -> bytes:
        self.allowance -= max(size, 0)
        if self.allowance < 0:
            raise PackageTooLarge(
                "The package's headers are far larger than its files need. "
                "Build it again with `apkg build DIR`."
            )
        self.last_read = self._file.read(size)
        return self.last_read

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        if whence == os.SEEK_SET and not 0 <= offset < 2**42:
            raise ValueError("an offset points outside the file")
        return self._file.seek(offset, whence)

    def tell(self) -> int:
        return self._file.tell()

    def seekable(self) -> bool:
        return True


def _tar_members(stream: IO[bytes]) -> Iterator[Member]:
    file = _ReadLimitedFile(stream, _HEADER_BYTES)
    archive = tarfile.TarFile(fileobj=cast(IO[bytes], file), encoding="utf-8")
    for info in archive:
        if info.size < 0 or len(archive.pax_headers) > _MOST_GLOBAL_HEADERS:
            raise tarfile.ReadError("a header makes no sense")
        file.allowance += _TAR_HEADER_BYTES_EACH
        opener = cast(Callable[[], IO[bytes]], partial(archive.extractfile, info))
        executable = bool(info.mode & stat.S_IXUSR)
        name, target = local_name(info.name), local_name(info.linkname)
        kind = "file" if info.isfile() else _TAR_KINDS.get(info.type, "device")
        yield Member(name, kind, info.size, executable, target, opener)
    # Read on to the end: tarfile stops silently at a broken header, and gzip checks its CRC last.
    if file.last_read != bytes(tarfile.BLOCKSIZE):
        raise tarfile.ReadError("the end marker is missing")
    while padding := file.read(2**16):
        if padding.strip(b"\0"):
            raise tarfile.ReadError("data follows the end marker")
    file.allowance = float("inf")


def _zip_members(stream: IO[bytes], most_files: int) -> Iterator[Member]:
    file = _ReadLimitedFile(stream, _HEADER_BYTES + most_files * _ZIP_HEADER_BYTES_EACH)
    archive = zipfile.ZipFile(cast(IO[bytes], file))
    file.allowance = float("inf")
    for info in archive.infolist():
        name = local_name(_zip_name(info))
        # zipfile can bound its memory only for these two methods.
        readable = info.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
        if info.flag_bits & _ZIP_ENCRYPTED or not readable:
            raise PackageError(
                f"The package's {name!r} is encrypted or compressed in an unusual way. "
                "Zip it with no password and the default method, or use `apkg build DIR`."
            )
        mode = info.external_attr >> 16 if info.create_system == _ZIP_FROM_UNIX else 0
        kind = _zip_kind(name, mode)
        target = ""
        if kind == "link":
            with archive.open(info) as content:
                target = os.fsdecode(content.read(_LONGEST_LINK))
        executable = bool(mode & stat.S_IXUSR)
        yield Member(name, kind, info.file_size, executable, target, partial(archive.open, info))


def _zip_name(info: zipfile.ZipInfo) -> str:
    name = info.filename.replace("\\", "/")
    if info.flag_bits & _ZIP_UTF8_NAMES:
        return name
    try:  # macOS and Info-ZIP write UTF-8 names without saying so
        return name.encode("cp437").decode()
    except UnicodeError:
        return name


def _zip_kind(name: str, mode: int) -> Kind:
    if name.endswith("/") or stat.S_ISDIR(mode):
        return "folder"
    if stat.S_ISLNK(mode):
        return "link"
    return "file" if stat.S_IFMT(mode) in (0, stat.S_IFREG) else "device"
