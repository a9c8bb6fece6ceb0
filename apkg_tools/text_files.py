"""Reads a package's text files, however an editor saved them."""

import codecs
import re
from pathlib import Path

from apkg_tools.errors import PackageError, PackageTooLarge
from apkg_tools.findings import Findings
from apkg_tools.units import format_size

TEXT_FILE_LIMIT = 2**20

# UTF-32's little-endian mark starts with UTF-16's, so it comes first.
_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def read_text(path: Path, findings: Findings, limit: int = TEXT_FILE_LIMIT) -> str:
    """The file's text, with `\\n` line ends and no byte order mark."""
    try:
        with path.open("rb") as file:
            data = file.read(limit + 1)
    except OSError as error:
        raise PackageError(
            f"{findings.file}: can't be read: {error.strerror}. Check its path and permissions."
        ) from error
    if len(data) > limit:
        raise PackageTooLarge(
            f"{findings.file}: larger than the limit of {format_size(limit)}. "
            "Move bulky data into a file of its own."
        )
    text = _decode(data, findings).lstrip("\ufeff")
    # Old Windows tools end a file with Ctrl-Z.
    return re.sub(r"\r\r\n|\r\n?", "\n", text).removesuffix("\x1a")


def _decode(data: bytes, findings: Findings) -> str:
    encoding = _encoding_of(data)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        text = data.decode("cp1252", errors="replace")
        line = data.count(b"\n", 0, error.start) + 1
        findings.warn("", "not UTF-8, so it was read as Windows-1252. Save it as UTF-8.", line)
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise PackageError(
            f"{findings.file}:{line}: this is not text, or it mixes encodings. Save it as UTF-8."
        )
    return text


def _encoding_of(data: bytes) -> str:
    for mark, encoding in _BYTE_ORDER_MARKS:
        if data.startswith(mark):
            return encoding
    # With no mark, UTF-16 shows in the zero half of the first character.
    if data[1:2] == b"\0":
        return "utf-16-le"
    return "utf-16-be" if data[:1] == b"\0" else "utf-8"
