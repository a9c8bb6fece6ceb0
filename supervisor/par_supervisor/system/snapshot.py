"""Makes the snapshot of the installed code that `par_wire/snapshot.py` imports from."""

import asyncio
import contextlib
import fcntl
import hashlib
import logging
import os
import shutil
import sys
from collections.abc import Iterator
from importlib import import_module, metadata
from pathlib import Path

from apkg_tools.layout import OWN_DISTRIBUTION
from par_supervisor.core.data_folder import DataFolder, link_or_copy, on_network_disk, remove_tree
from par_supervisor.system.reaper import Reaper
from par_wire import needs
from par_wire.snapshot import OWN_PACKAGES, SOURCES, python_command, use_snapshot

_PYTHONS_VARIABLES = ("PYTHON", "LD_LIBRARY_PATH", "HOME")
log = logging.getLogger("par")


class Snapshot:
    """`key` names the code that was installed when this supervisor started."""

    def __init__(self, data: DataFolder, wanted: bool = True) -> None:
        self.key = _installed_key()
        self._data = data
        self._wanted = wanted and not on_network_disk(data.root)
        self._folder = data.root / "code" / self.key
        if self._wanted:
            # Now, since a worker can be given only a folder that exists.
            with contextlib.suppress(OSError):
                self._folder.parent.mkdir(exist_ok=True, mode=0o700)
            use_snapshot(str(self._folder))

    async def run(self, reaper: Reaper) -> None:
        """Make it if it is missing, and delete the others that no process uses."""
        await asyncio.to_thread(self._delete_unused)
        if not self._wanted or self._folder.exists():
            return
        scratch = self._data.scratch_path()
        variables = {k: v for k, v in os.environ.items() if k.startswith(_PYTHONS_VARIABLES)}
        try:
            status, output = await reaper.run(
                python_command(__name__, scratch, self._folder), variables
            )
        finally:  # Also when a reload cuts it short.
            await asyncio.to_thread(remove_tree, scratch)
        if status != 0:
            log.warning(
                "PAR could not keep a copy of its code, so restart it after an upgrade, instead of "
                "reloading it. %s",
                output.strip().rpartition("\n")[2],
            )

    def _delete_unused(self) -> None:
        for lock in self._folder.parent.glob("*.lock"):
            with contextlib.suppress(OSError), lock.open() as file:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                # Renamed first, so that a crash leaves no part of one under its own name.
                with contextlib.suppress(FileNotFoundError):
                    remove_tree(lock.with_suffix("").rename(self._data.scratch_path()))
                lock.unlink()


def _own_folders() -> list[Path]:
    return [Path(import_module(name).__path__[0]) for name in OWN_PACKAGES]


def _own_modules(folder: Path) -> Iterator[str]:
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if name not in ("__pycache__", "bundled")]
        yield from (f"{parent}/{name}" for name in names if name.endswith(".py"))


def _installed_key() -> str:
    parts = [sys.version]
    for module in (module for folder in _own_folders() for module in _own_modules(folder)):
        status = os.stat(module)
        parts.append(f"{module} {status.st_size} {status.st_mtime_ns}")
    for folder in (Path(path) for path in sys.path if path.endswith("-packages")):
        parts += map(str, folder.glob("*.dist-info"))
    return hashlib.sha256(os.fsencode("\n".join(sorted(parts)))).hexdigest()[:16]


def _copy(scratch: Path, folder: Path) -> None:
    # PAR's own files are copied, since an editor may write into those of a checkout.
    for package in _own_folders():
        shutil.copytree(package, scratch / package.name, ignore=shutil.ignore_patterns("bundled"))
    # Libraries are linked: an installer replaces a file, and never writes into it.
    sources = set()
    for name in needs.installed(metadata.requires(OWN_DISTRIBUTION) or ()) or ():
        library = metadata.distribution(name)
        sources.add(source := str(library.locate_file("")))
        tops = {file.parts[0] for file in library.files or ()} - {"..", "__pycache__"}
        for top in (top for top in tops if not (scratch / top).exists()):
            if os.path.isdir(path := f"{source}/{top}"):
                shutil.copytree(path, scratch / top, copy_function=link_or_copy)
            else:
                link_or_copy(path, str(scratch / top))
    (scratch / SOURCES).write_bytes(os.fsencode("\0".join(sources)))
    if _installed_key() != folder.name:
        sys.exit("The installed files changed while they were copied.")
    scratch.rename(folder)


if __name__ == "__main__":
    os.nice(10)
    _copy(*map(Path, sys.argv[1:]))
