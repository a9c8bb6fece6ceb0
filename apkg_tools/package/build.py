"""Builds a package. The bytes depend only on the files' names, contents and exec bits."""

import gzip
import io
import os
import tarfile
from collections.abc import Callable
from pathlib import Path, PurePosixPath
from typing import BinaryIO

from apkg_tools.errors import PackageError
from apkg_tools.layout import SIGNATURE_FILE, packed_name
from apkg_tools.manifest.near_misses import refuse_near_misses
from apkg_tools.package import signing
from apkg_tools.package.checksum import checksum_path, write_checksum
from apkg_tools.package.contents import ArchiveLimits
from apkg_tools.package.source import Source, SourceFile, check_source

Warn = Callable[[str], None]

_FIXED_TIME = 946684800  # 2000-01-01; tar warns about 1970, and zip can't store it
_COMPRESSION = 6


def build_package(
    folder: Path,
    output: Path | None = None,
    sign_key: Path | None = None,
    warn: Warn = lambda warning: None,
) -> Path:
    """Writes the package and its checksum file, by default into the current folder."""
    output = output or Path()
    # `dist` and `out-1.2` are folders to create; `agent.apkg` is a file.
    into_folder = output.is_dir() or not (output.suffix[1:].isalpha() or output.exists())
    leave_out = [] if into_folder else [output, checksum_path(output)]
    source = check_source(folder, [*leave_out, sign_key] if sign_key else leave_out)
    refuse_near_misses(source.near_misses)
    for warning in source.warnings:
        warn(warning)
    package = output / f"{source.top_folder}.apkg" if into_folder else output
    # Write to a temporary name first, so that a failed build never replaces a good package.
    partial = package.with_name(f".partial-{os.getpid()}-{os.urandom(4).hex()}.apkg")
    try:
        signature = _sign(source, sign_key) if sign_key else None
        package.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("xb") as file:
            _write_archive(source, signature, file)
        ArchiveLimits().check_packed(partial.stat().st_size)
        partial.replace(package)
        write_checksum(package)
    except OSError as error:
        is_about_output = error.filename in (None, str(partial))
        raise _explain(error, package if is_about_output else None) from error
    finally:
        if os.path.exists(partial):
            partial.unlink()
    return package


def write_package(folder: Path, file: BinaryIO, warn: Warn = lambda warning: None) -> None:
    """Writes the bytes that `build_package` would, unsigned.

    Near misses are left to the supervisor, which knows whether the package is new to it.
    """
    source = check_source(folder)
    for warning in source.warnings:
        warn(warning)
    try:
        _write_archive(source, None, file)
    except OSError as error:
        raise _explain(error, None) from error


def _explain(error: OSError, path: Path | None) -> PackageError:
    return PackageError(
        f"{path or error.filename or 'The build failed'}: {error.strerror or error}. "
        "Check the path, its permissions and the free space."
    )


def _sign(source: Source, key_path: Path) -> bytes:
    key = signing.load_private_key(key_path)
    return signing.sign_files({file.name: _entry(source, file) for file in source.files}, key)


def _entry(source: Source, file: SourceFile) -> signing.Entry:
    if file.link:
        return signing.link_entry(file.link)
    with source.open(file) as content:
        return signing.content_entry(content, file.executable)


def _write_archive(source: Source, signature: bytes | None, output: BinaryIO) -> None:
    top = PurePosixPath(source.top_folder)
    folders: set[PurePosixPath] = set()
    with (
        gzip.GzipFile("", "wb", _COMPRESSION, output, mtime=0) as stream,
        tarfile.TarFile(None, "w", stream, tarfile.PAX_FORMAT, encoding="utf-8") as archive,
    ):
        for file in source.files:
            for folder in reversed((top / file.name).parents[:-1]):
                if folder not in folders:
                    folders.add(folder)
                    archive.addfile(_header(folder, tarfile.DIRTYPE, 0o755))
            _add_file(archive, top / file.name, file, source)
        if signature:
            header = _header(top / SIGNATURE_FILE, tarfile.REGTYPE, 0o644, len(signature))
            archive.addfile(header, io.BytesIO(signature))


def _add_file(
    archive: tarfile.TarFile, name: PurePosixPath, file: SourceFile, source: Source
) -> None:
    if file.link:
        header = _header(name, tarfile.SYMTYPE, 0o777)
        header.linkname = packed_name(file.link)
        archive.addfile(header)
        return
    with source.open(file) as content:
        size = content.seek(0, os.SEEK_END)  # an editor may have saved it since the check
        content.seek(0)
        mode = 0o755 if file.executable else 0o644
        archive.addfile(_header(name, tarfile.REGTYPE, mode, size), content)


def _header(name: PurePosixPath, kind: bytes, mode: int, size: int = 0) -> tarfile.TarInfo:
    header = tarfile.TarInfo(packed_name(str(name)))
    header.type, header.mode, header.size, header.mtime = kind, mode, size, _FIXED_TIME
    return header
