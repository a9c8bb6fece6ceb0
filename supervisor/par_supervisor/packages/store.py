"""Keeps packages by digest: the archive as it came, and its unpacked code."""

import asyncio
import contextlib
import os
from pathlib import Path

from apkg_tools.errors import PackageError, PackageTooLarge
from apkg_tools.manifest.near_misses import refuse_near_misses
from apkg_tools.package.archive import file_digest, unpack
from apkg_tools.package.signing import load_public_key, verify_signature
from apkg_tools.reader import read_manifest
from par_supervisor.core.data_folder import DataFolder, remove_tree
from par_supervisor.core.errors import StartFailed, package_lost, storage_failure
from par_supervisor.core.settings import Settings
from par_supervisor.core.tasks import Tasks
from par_supervisor.packages.repair import repair_tree
from par_supervisor.packages.setup import Setups
from par_supervisor.store.agents import Package
from par_supervisor.store.database import connect
from par_supervisor.system.jobs import Jobs
from par_supervisor.system.reaper import Reaper, compile_bytecode
from par_wire.disk import flush_to_disk
from par_wire.errors import AgentError

_ARCHIVE = "package.apkg"
# Without this file, the code beside it may have been cut short by a power failure.
_SETTLED = "settled"
_SETTLE_DELAY = 1.0


class PackageStore:
    def __init__(
        self, settings: Settings, data: DataFolder, reaper: Reaper, jobs: Jobs, tasks: Tasks
    ) -> None:
        self.setups = Setups(data, settings.archive_limits, reaper, jobs)
        self._limits = settings.archive_limits
        # The operator has checked it, and a replica's data folder remembers no earlier start.
        self._pod_digest = settings.pod.digest if settings.pod else None
        self._trusted = [load_public_key(path) for path in settings.trust_key]
        self._data = data
        self._reaper = reaper
        self._tasks = tasks
        self._unpacked: set[str] = set()
        self._unpacking = asyncio.Lock()
        self._settling = asyncio.Lock()

    def code(self, digest: str) -> Path:
        """Its files, as they were packed."""
        return self._folder(digest) / "code"

    def served(self, digest: str) -> Path:
        """The folder that its workers see: the same, or the copy in which its `setup` ran."""
        return self.setups.folder(digest) or self.code(digest)

    async def add(self, archive: Path, *, shipped: bool = False) -> Package:
        """Check an archive in the data folder's `tmp`, and move it into the store."""
        draft = self._data.scratch_path()
        try:
            package = await asyncio.to_thread(self._examine, archive, draft, shipped)
            # A thread can't be cancelled, so the lock must stay held until it is done.
            await asyncio.shield(self._tasks.start(self._store(draft, package.digest)))
            self.setups.check_again(package.digest)
            return package
        except PackageTooLarge as error:
            raise AgentError("too_large", str(error), 413) from None
        except PackageError as error:
            raise AgentError(
                "invalid_package", str(error).replace(str(archive), "The package"), 422
            ) from None
        finally:
            archive.unlink(missing_ok=True)
            if draft.exists():
                await asyncio.to_thread(remove_tree, draft)

    async def check_trust(self, digest: str) -> None:
        """Check a stored package's signature, as it may predate `--trust-key`."""
        if not self._trusted:
            return
        if not await asyncio.to_thread(self._data.has_package, digest):
            raise package_lost()
        draft = self._data.scratch_path()
        try:
            await asyncio.to_thread(unpack, self._data.package_archive(digest), draft, self._limits)
            await asyncio.to_thread(verify_signature, draft, self._trusted)
        except PackageError as error:
            raise AgentError("invalid_package", str(error), 422) from None
        finally:
            await asyncio.to_thread(remove_tree, draft)

    async def ensure_unpacked(self, digest: str) -> None:
        """Before each worker's start: put back its code, and the folders that it needs."""
        self._data.make_folders()
        if not self._is_unpacked(digest):
            await asyncio.shield(self._tasks.start(self._unpack(digest)))

    def _is_unpacked(self, digest: str) -> bool:
        whole = digest in self._unpacked or (self._folder(digest) / _SETTLED).exists()
        return whole and self.code(digest).is_dir()

    async def _store(self, draft: Path, digest: str) -> None:
        async with self._unpacking:
            try:
                if await asyncio.to_thread(self._move_in, draft, self._folder(digest)):
                    self._now_unpacked(digest)
            except OSError as error:
                raise storage_failure(error) from None

    def _move_in(self, draft: Path, folder: Path) -> bool:
        """Store the draft, or repair the stored copy from it. True if it needs `_settle`."""
        self._data.make_folders()
        if not folder.exists():
            draft.rename(folder)
            flush_to_disk(folder.parent)
        elif repair_tree(folder, draft):
            (folder / _SETTLED).unlink(missing_ok=True)
            flush_to_disk(folder)
        else:
            return not (folder / _SETTLED).exists()
        return True

    async def _unpack(self, digest: str) -> None:
        async with self._unpacking:
            if self._is_unpacked(digest):
                return
            if not await asyncio.to_thread(self._data.has_package, digest):
                raise package_lost()
            folder = self._folder(digest)
            self._unpacked.discard(digest)
            (folder / _SETTLED).unlink(missing_ok=True)
            await asyncio.to_thread(remove_tree, self.code(digest))
            try:
                await asyncio.to_thread(unpack, folder / _ARCHIVE, self.code(digest), self._limits)
            except PackageError as error:
                raise StartFailed(
                    f"The stored package is unusable; deploy it again. {error}"
                ) from None
            except OSError as error:
                raise storage_failure(error) from None
            self._now_unpacked(digest)

    def unused(self, digests: set[str]) -> list[Path]:
        """Forget every package but these, and return the folders to delete."""
        self._unpacked &= digests
        self.setups.keep_only(digests)
        self._data.make_folders()
        names = os.listdir(self._data.packages)
        return [self._folder(name) for name in names if f"sha256:{name}" not in digests]

    def _folder(self, digest: str) -> Path:
        return self._data.package_archive(digest).parent

    def _examine(self, archive: Path, draft: Path, shipped: bool) -> Package:
        draft.mkdir()
        unpack(archive, draft / "code", self._limits)
        if self._trusted and not shipped:
            verify_signature(draft / "code", self._trusted)
        loaded = read_manifest(draft / "code")
        digest = file_digest(archive)
        if loaded.near_misses and not self._was_accepted(digest):
            refuse_near_misses(loaded.near_misses)
        flush_to_disk(archive.rename(draft / _ARCHIVE))
        flush_to_disk(draft)
        return Package(digest, loaded.manifest, loaded.warnings)

    def _was_accepted(self, digest: str) -> bool:
        """Whether it was deployed before. If so, a near miss in its manifest doesn't refuse it."""
        if digest == self._pod_digest or self._folder(digest).exists():
            return True
        with contextlib.closing(connect(self._data.database)) as db:  # This runs in a thread.
            return bool(db.execute("SELECT 1 FROM packages WHERE digest = ?", (digest,)).fetchall())

    def _now_unpacked(self, digest: str) -> None:
        self._unpacked.add(digest)
        self._tasks.start(self._settle(digest))

    async def _settle(self, digest: str) -> None:
        """Compile and flush after the deploy, not during it. A worker can't write bytecode."""
        await asyncio.sleep(_SETTLE_DELAY)
        async with self._settling:
            if digest in self._unpacked:
                with contextlib.suppress(OSError):  # Collected meanwhile, or the disk is full.
                    await compile_bytecode(self._reaper, self.code(digest))
                    await asyncio.to_thread(_flush_tree, self.code(digest))
                    (self._folder(digest) / _SETTLED).touch()


def _flush_tree(folder: Path) -> None:
    for path in folder.rglob("*"):
        if not path.is_symlink():
            flush_to_disk(path)
