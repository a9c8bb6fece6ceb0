"""The `.sha256` file beside a package, in the format of `sha256sum`."""

import os
import re
from pathlib import Path

from apkg_tools.errors import PackageError
from apkg_tools.package.archive import file_digest
from apkg_tools.parsing.findings import Findings
from apkg_tools.parsing.text_files import read_text


def checksum_path(package: Path) -> Path:
    return package.with_name(f"{package.name}.sha256")


def write_checksum(package: Path) -> None:
    line = f"{file_digest(package).removeprefix('sha256:')}  {package.name}\n"
    checksum_path(package).write_bytes(os.fsencode(line))


def verify_checksum(package: Path) -> bool:
    """Whether there is a checksum file. PackageError if there is one and it doesn't match."""
    path = checksum_path(package)
    if not path.is_file():
        return False
    recorded = re.search(r"\b[0-9a-f]{64}\b", read_text(path, Findings(str(path))).lower())
    if not recorded:
        raise PackageError(f"{path} holds no SHA-256 checksum. Copy or build it again.")
    if file_digest(package) != f"sha256:{recorded[0]}":
        raise PackageError(
            f"{package} does not match the checksum in {path.name}. Copy or build both again."
        )
    return True
