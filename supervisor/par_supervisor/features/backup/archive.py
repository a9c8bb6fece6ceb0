"""A backup's format: a gzip tarball of data folder paths, between a header and a trailer.

The header gives the format. The trailer holds the warnings, and shows that nothing was cut off.
"""

import gzip
import io
import json
import tarfile
import time
import zlib
from collections.abc import Generator, Iterable, Iterator
from typing import IO, Any

FORMAT = 1
HEADER = "par-backup.json"
TRAILER = "par-backup-end.json"
CHUNK = 2**20
_FASTEST = 1
_GZIP_FRAMING = 31

# A member, and its content if it is a file. That can be read until the next entry is taken.
Entry = tuple[tarfile.TarInfo, IO[bytes] | None]


class BadBackup(Exception):
    """The message is for the operator."""


def pack(
    entries: Iterable[Entry], about: dict[str, str], warnings: list[str]
) -> Generator[bytes, None, None]:
    """The archive, piece by piece. `warnings` may grow until the entries run out."""

    def blocks() -> Iterator[bytes]:
        """Not TarFile.addfile, which writes a whole member before it returns."""
        yield from _member(*_record(HEADER, {"format": FORMAT, **about}))
        for entry in entries:
            yield from _member(*entry)
        yield from _member(*_record(TRAILER, {"warnings": warnings}))
        yield bytes(2 * tarfile.BLOCKSIZE)

    deflate = zlib.compressobj(_FASTEST, wbits=_GZIP_FRAMING)
    pending = bytearray()
    for block in blocks():
        pending += block
        if len(pending) >= CHUNK:
            yield deflate.compress(pending)
            pending.clear()
    yield deflate.compress(pending) + deflate.flush()


def _member(member: tarfile.TarInfo, content: IO[bytes] | None) -> Iterator[bytes]:
    yield member.tobuf(tarfile.PAX_FORMAT)
    while content and (chunk := content.read(CHUNK)):
        yield chunk
    yield bytes(-member.size % tarfile.BLOCKSIZE)


def _record(name: str, values: dict[str, Any]) -> Entry:
    text = json.dumps(values).encode()
    member = tarfile.TarInfo(name)
    member.size, member.mode, member.mtime = len(text), 0o600, int(time.time())
    return member, io.BytesIO(text)


class Reader:
    """Reads an archive once, from start to end. Raises BadBackup unless it is whole."""

    def __init__(self, source: io.BufferedIOBase | IO[bytes]) -> None:
        self.warnings: list[str] = []
        self._source = source

    def __iter__(self) -> Iterator[Entry]:
        content = _Unzipped(fileobj=self._source, mode="rb")
        try:
            with tarfile.open(fileobj=content, mode="r|") as tar:
                yield from self._entries(tar)
        except (tarfile.TarError, ValueError) as error:
            raise damaged(error) from None
        while content.read(CHUNK):  # The checksum comes last.
            pass

    def _entries(self, tar: tarfile.TarFile) -> Iterator[Entry]:
        first = tar.next()
        if first is None or first.name != HEADER:
            raise BadBackup("This is not a PAR backup. Make one with: par-supervisor backup FILE")
        if (found := _read_record(tar, first).get("format")) != FORMAT:
            raise BadBackup(
                f"The backup is in format {found}, and this PAR knows {FORMAT}. Upgrade PAR."
            )
        while member := tar.next():
            if member.name == TRAILER:
                self.warnings = _read_record(tar, member).get("warnings", [])
                return
            yield member, tar.extractfile(member) if member.isreg() else None
        raise damaged("its end is missing")


class _Unzipped(gzip.GzipFile):
    def read(self, size: int | None = -1) -> bytes:
        try:
            return super().read(size)
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise damaged(error) from None


def _read_record(tar: tarfile.TarFile, member: tarfile.TarInfo) -> dict[str, Any]:
    content = tar.extractfile(member) if member.isreg() else None
    record = json.loads(content.read(16 * CHUNK)) if content else None
    if not isinstance(record, dict):
        raise damaged(f"{member.name} is not a JSON object")
    return record


def damaged(cause: object) -> BadBackup:
    return BadBackup(f"The backup is damaged or cut off ({cause}). Use another, or take it again.")
