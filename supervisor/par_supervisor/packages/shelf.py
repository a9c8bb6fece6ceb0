"""Keeps packages by digest: the archive as it came, and its unpacked code."""

import asyncio
import contextlib
import os
import sys
from pathlib import Path

from apkg_tools.archive import file_digest, unpack
from apkg_tools.errors import PackageError, PackageTooLarge
from apkg_tools.reader import read_manifest
from apkg_tools.signing import load_public_key, verify_signature
from par_supervisor.data_folder import DataFolder, flush_to_disk, remove_tree
from par_supervisor.errors import StartFailed, storage_failure
from par_supervisor.processes.reaper import Reaper
from par_supervisor.settings import Settings
from par_supervisor.store.agents import Package
from par_supervisor.tasks import Tasks
from par_worker.errors import AgentError

_ARCHIVE = "package.apkg"
_DIGEST = "sha256:"
# Without this file, the code beside it may have been cut short by a power failure.
_SETTLED = "settled"
_SETTLE_DELAY = 1.0


class PackageShelf:
    def __init__(self, settings: Settings, data: DataFolder, reaper: Reaper, tasks: Tasks) -> None:
        self._limits = settings.archive_limits
        self._trusted = [load_public_key(path) for path in settings.trust_key]
        self._data = data
        self._reaper = reaper
        self._tasks = tasks
        self._unpacked: set[str] = set()
        self._unpacking = asyncio.Lock()
        self._settling = asyncio.Lock()

    def code(self, digest: str) -> Path:
        return self._folder(digest) / "code"

    async def add(self, archive: Path, *, shipped: bool = False) -> Package:
        """Check an archive in the data folder's `tmp`, and move it onto the shelf."""
        draft = self._data.scratch_path()
        try:
            package = await asyncio.to_thread(self._examine, archive, draft, shipped)
            if not (folder := self._folder(package.digest)).exists():
                draft.rename(folder)
                flush_to_disk(folder.parent)
                self._now_unpacked(package.digest)
            elif package.digest not in self._unpacked:  # The stored copy may be damaged.
                (draft / _ARCHIVE).replace(folder / _ARCHIVE)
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
        """A stored package may be older than `--trust-key`."""
        if not self._trusted:
            return
        draft = self._data.scratch_path()
        try:
            await asyncio.to_thread(unpack, self._folder(digest) / _ARCHIVE, draft, self._limits)
            await asyncio.to_thread(verify_signature, draft, self._trusted)
        except PackageError as error:
            raise AgentError("invalid_package", str(error), 422) from None
        finally:
            await asyncio.to_thread(remove_tree, draft)

    async def ensure_unpacked(self, digest: str) -> None:
        if digest not in self._unpacked:
            # A thread can't be cancelled, so the lock must stay held until it is done.
            await asyncio.shield(self._tasks.start(self._unpack(digest)))

    async def _unpack(self, digest: str) -> None:
        async with self._unpacking:
            folder = self._folder(digest)
            if digest in self._unpacked or (
                (folder / _SETTLED).exists() and self.code(digest).exists()
            ):
                self._unpacked.add(digest)
                return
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
        names = os.listdir(self._data.packages)
        return [self._folder(name) for name in names if _DIGEST + name not in digests]

    def _folder(self, digest: str) -> Path:
        return self._data.packages / digest.removeprefix(_DIGEST)

    def _examine(self, archive: Path, draft: Path, shipped: bool) -> Package:
        draft.mkdir()
        unpack(archive, draft / "code", self._limits)
        if self._trusted and not shipped:
            verify_signature(draft / "code", self._trusted)
        loaded = read_manifest(draft / "code")
        digest = file_digest(archive)
        flush_to_disk(archive.rename(draft / _ARCHIVE))
        flush_to_disk(draft)
        return Package(digest, loaded.manifest, loaded.warnings)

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


async def compile_bytecode(reaper: Reaper, folder: Path) -> None:
    # -I -S: nothing in the folder or the environment gets to run. From inside the folder, since
    # by its full path compileall would bring back one that is collected meanwhile.
    await reaper.run([sys.executable, "-I", "-S", "-m", "compileall", "-qq", "."], {}, folder)


def _flush_tree(folder: Path) -> None:
    for path in folder.rglob("*"):
        if not path.is_symlink():
            flush_to_disk(path)
