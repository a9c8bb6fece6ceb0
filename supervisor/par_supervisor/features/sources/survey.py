"""Lists the packages that `--packages` names, each with a stamp that changes when it does.

Comparing stamps works where file events don't: on network disks and mounted volumes, and when a
folder or a link is replaced.
"""

from collections.abc import Iterable
from pathlib import Path

from packaging.version import InvalidVersion, Version

from apkg_tools.errors import PackageError
from apkg_tools.manifest import Manifest
from apkg_tools.package.checksum import checksum_path
from apkg_tools.package.source import packed_paths
from par_supervisor.packages import s3
from par_supervisor.packages.download import is_url


def survey(sources: Iterable[str], data_folder: Path) -> dict[str, int]:
    """In the order of the sources, and within a folder from oldest to newest."""
    stamps: dict[str, int] = {}
    for source in sources:
        if s3.is_folder(source):
            stamps |= s3.stamps(source)
            continue
        for candidate in candidates(source):
            stamps[candidate] = 0 if is_url(candidate) else _stamp(Path(candidate), data_folder)
    return stamps


def rank(manifest: Manifest) -> Version:
    """Of several packages of one agent, the one of the highest rank is deployed."""
    try:
        return Version(manifest.version)
    except InvalidVersion:
        return Version("0")


def candidates(source: str) -> list[str]:
    """The path or URL of each package that the source names, from oldest to newest."""
    if s3.is_folder(source):
        return list(s3.stamps(source))
    path = Path(source)
    try:
        if is_url(source) or not path.is_dir() or (path / "agent.yaml").exists():
            return [source]
        found = [*path.glob("*.apkg"), *(file.parent for file in path.glob("*/agent.yaml"))]
    except OSError:
        return [source]  # Reading it will say what is wrong.
    return [str(entry) for entry in sorted(found, key=_file_stamp)]


def _stamp(path: Path, data_folder: Path) -> int:
    try:
        if not path.is_dir():
            return hash((_file_stamp(path), _file_stamp(checksum_path(path))))
        files = packed_paths(path)
        return hash(tuple((f, _file_stamp(f)) for f in files if not f.is_relative_to(data_folder)))
    except (OSError, PackageError):
        return 0


def _file_stamp(path: Path) -> tuple[int, ...]:
    try:
        status = path.stat()
    except OSError:
        return ()
    return status.st_mtime_ns, status.st_ctime_ns, status.st_size, status.st_ino
