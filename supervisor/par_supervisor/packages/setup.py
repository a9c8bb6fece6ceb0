"""Runs a package's `setup` once, in a copy of its code that its workers then use.

The copy is `setup-ID`, beside the archive, and never moves: builds write their own path into what
they make. It counts only once `setup.json` names it, so one that was cut short is never used.
The `code` folder stays as it was packed, and is all that the supervisor itself reads.
"""

import asyncio
import hashlib
import itertools
import json
import os
import secrets
import stat
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from apkg_tools.errors import PackageError, PackageTooLarge
from apkg_tools.package.archive import unpack
from apkg_tools.package.contents import ArchiveLimits
from apkg_tools.parsing.findings import printable
from apkg_tools.parsing.units import format_size
from par_supervisor.core.data_folder import DataFolder, remove_tree, write_private
from par_supervisor.core.errors import StartFailed, package_lost
from par_supervisor.system.jobs import Job, Jobs
from par_supervisor.system.reaper import Reaper, compile_bytecode, describe_exit

FORMAT = 1
_RECORD = "setup.json"
_NOT_FOUND = 127  # A shell's status for a program that it can't find.
_INSTALL_IT = " Install the missing program where the supervisor runs, on its PATH."
_LINES_SHOWN = 200
_LONGEST_LINE = 200


class Setups:
    def __init__(self, data: DataFolder, limits: ArchiveLimits, reaper: Reaper, jobs: Jobs) -> None:
        self._data = data
        self._limits = limits
        self._reaper = reaper
        self._jobs = jobs
        # By digest: the copy in use, and whether its files have been checked since the last deploy.
        self._folders: dict[str, Path] = {}
        self._checked: set[str] = set()
        self._locks: dict[str, asyncio.Lock] = {}

    def folder(self, digest: str) -> Path | None:
        return self._folders.get(digest)

    def check_again(self, digest: str) -> None:
        """Have the next `ensure` look at every file, so that a deploy repairs any damage."""
        self._checked.discard(digest)

    def keep_only(self, digests: set[str]) -> None:
        self._folders = {key: path for key, path in self._folders.items() if key in digests}
        self._checked &= digests
        self._locks = {key: lock for key, lock in self._locks.items() if lock.locked()}

    async def ensure(
        self,
        digest: str,
        script: str,
        variables: Mapping[str, str],
        readable: Sequence[str],
        progress: Callable[[str], None],
    ) -> None:
        """Run the script, unless what it made before is still whole."""
        async with self._locks.setdefault(digest, asyncio.Lock()):
            if digest in self._checked and self._folders[digest].is_dir():
                return
            self._checked.discard(digest)
            home = self._data.package_archive(digest).parent
            folder = await asyncio.to_thread(self._recorded, home)
            if digest not in self._folders:  # So no worker is using one of the other copies.
                for leftover in set(home.glob("setup-*")) - {folder}:
                    await asyncio.to_thread(remove_tree, leftover)
            if folder is None:
                folder = home / f"setup-{secrets.token_hex(4)}"
                job = Job(["/bin/sh", "-ec", script], folder, variables, readable, [folder])
                try:
                    await self._build(digest, job, progress)
                except BaseException:
                    await asyncio.to_thread(remove_tree, folder)
                    raise
            self._folders[digest] = folder
            self._checked.add(digest)

    async def _build(self, digest: str, job: Job, progress: Callable[[str], None]) -> None:
        folder, count = job.cwd, itertools.count()

        def show(line: str) -> None:
            if line.strip() and next(count) < _LINES_SHOWN:
                progress(f"setup: {printable(line.strip()[:_LONGEST_LINE])}")

        progress("Running setup")
        if not await asyncio.to_thread(self._data.has_package, digest):
            raise package_lost()
        try:
            await asyncio.to_thread(
                unpack, self._data.package_archive(digest), folder, self._limits
            )
        except PackageError as error:
            raise StartFailed(f"The stored package is unusable; deploy it again. {error}") from None
        # Before the script, since this is not confined and would follow a link that it made.
        await compile_bytecode(self._reaper, folder)
        result = await self._jobs.run(job, show)
        if result.problem:
            fix = _INSTALL_IT if result.problem == describe_exit(_NOT_FOUND) else ""
            raise StartFailed(f"Its `setup` {result.problem}.{fix}", "setup_failed", result.output)
        try:
            listing = await asyncio.to_thread(_listing, folder, self._limits)
        except PackageTooLarge:
            raise StartFailed(
                f"Its `setup` left more than {format_size(self._limits.unpacked)} or "
                f"{self._limits.files:,} files in the package's folder. Have it remove what the "
                "agent doesn't need, or raise --max-unpacked or --max-files.",
                "setup_failed",
            ) from None
        except OSError as error:
            name = printable(os.path.relpath(error.filename, folder)[:_LONGEST_LINE])
            message = f"Its `setup` left {name}, which can't be read: {error.strerror}."
            raise StartFailed(message, "setup_failed") from None
        record = {"format": FORMAT, "folder": str(folder), "listing": listing}
        await asyncio.to_thread(write_private, folder.parent / _RECORD, json.dumps(record))

    def _recorded(self, home: Path) -> Path | None:
        """The finished copy, unless it has been moved or damaged, as by a power cut."""
        try:
            record = json.loads((home / _RECORD).read_bytes())
            if record["format"] != FORMAT or (folder := Path(record["folder"])).parent != home:
                return None
            return folder if _listing(folder, self._limits) == record["listing"] else None
        except (FileNotFoundError, PermissionError, ValueError, KeyError, PackageTooLarge):
            return None


def _listing(folder: Path, limits: ArchiveLimits) -> str:
    """A hash of the name, kind and size of everything in a folder. Links are not followed."""
    digest, size, files = hashlib.sha256(), 0, 0
    pending = [str(folder)]
    while pending:
        for entry in sorted(os.scandir(pending.pop()), key=lambda entry: entry.name):
            status = entry.stat(follow_symlinks=False)
            is_folder = stat.S_ISDIR(status.st_mode)
            length = 0 if is_folder else status.st_size
            size, files = size + length, files + (not is_folder)
            limits.check_unpacked(size, files)
            if is_folder:
                pending.append(entry.path)
            # Where the kernel can't confine a worker, its Python adds bytecode.
            if "/__pycache__" not in entry.path:
                kind = stat.S_IFMT(status.st_mode)
                digest.update(b"%s\0%d %d\0" % (os.fsencode(entry.path), kind, length))
    return digest.hexdigest()
