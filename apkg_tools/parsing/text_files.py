"""Reads a package's text files, however an editor saved them."""

import json
import math
import re
from pathlib import Path

from apkg_tools.errors import PackageError, PackageTooLarge
from apkg_tools.parsing.findings import Findings
from apkg_tools.parsing.units import format_size

TEXT_FILE_LIMIT = 2**20
LOCK_LIMIT = 16 * 2**20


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
        raise too_large(findings.file, limit)
    text = _decode(data, findings).lstrip("\ufeff")
    # Old Windows tools end a file with Ctrl-Z.
    return re.sub(r"\r\r\n|\r\n?", "\n", text).removesuffix("\x1a")


def too_large(file: str, limit: int) -> PackageTooLarge:
    fix = "Move bulky data into a file of its own."
    return PackageTooLarge(f"{file}: larger than the limit of {format_size(limit)}. {fix}")


def _decode(data: bytes, findings: Findings) -> str:
    # Imported here, since every worker loads this module and few of them read a file with it.
    from charset_normalizer import from_bytes
    from charset_normalizer.utils import iana_name

    # The first of these that fits. The library's own ranking misreads very short files, such as
    # "# €5". Any bytes fit the last, so a comment in an unknown encoding does no harm.
    accepted = [iana_name(json.detect_encoding(data).removesuffix("-sig")), "cp1252", "cp437"]
    readings = from_bytes(data, cp_isolation=accepted, threshold=math.inf)
    reading = min(readings, key=lambda each: accepted.index(each.encoding))
    text = str(reading)
    if reading.encoding != accepted[0]:
        line = next((n for n, row in enumerate(text.split("\n"), 1) if not row.isascii()), 1)
        findings.warn("", "not UTF-8, so it was read as Windows-1252. Save it as UTF-8.", line)
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise PackageError(
            f"{findings.file}:{line}: this is not text, or it mixes encodings. Save it as UTF-8."
        )
    return text
