"""Keeps the cache of environments within its limit, by deleting what was unused longest."""

import asyncio
import contextlib
import math
import os
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from par_supervisor.core.data_folder import DataFolder, remove_tree
from par_supervisor.environments.folders import is_marked
from par_supervisor.environments.records import Records

_CLOCK_LAG = 1.0  # A file's time can be a little behind the clock.


@dataclass
class Evictor:
    """Whoever uses one of `folders` does so within `in_use`, and sets its time to now."""

    data: DataFolder
    folders: Path
    downloads: Path
    records: Records
    limit: int
    _began: list[float] = field(default_factory=list)  # Of each request under way.
    _fitted: set[tuple[Path, bool]] = field(default_factory=set)
    _turn: asyncio.Lock = field(default_factory=asyncio.Lock)

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        self._began.append(began := time.time() - _CLOCK_LAG)
        try:
            yield
        finally:
            self._began.remove(began)

    async def collect(self) -> None:
        async with self._turn:
            with contextlib.suppress(OSError):  # Someone may be deleting the cache.
                # Measuring reads every file's size, so it is done only once something was added.
                found = {(path, is_marked(path)) for path in self.folders.iterdir()}
                if not found <= self._fitted:
                    await self._evict(found)

    async def _evict(self, found: set[tuple[Path, bool]]) -> None:
        beyond = await asyncio.to_thread(self._beyond_limit, [path for path, _ in found])
        # What a request under way may be using stays, until that request ends.
        oldest = min(self._began, default=math.inf)
        unused = [
            path
            for path in beyond
            if not self._began or (path != self.downloads and path.stat().st_mtime < oldest)
        ]
        trash = [path.rename(self.data.scratch_path()) for path in unused]
        if unused == beyond:
            self._fitted = {each for each in found if each[0] not in unused}
        # The same requirements then get the newest versions.
        await asyncio.to_thread(self._drop_records)
        for path in trash:
            await asyncio.to_thread(remove_tree, path)

    def _drop_records(self) -> None:
        for path in self.records.without_folders(set(os.listdir(self.folders))):
            path.unlink()

    def _beyond_limit(self, folders: list[Path]) -> list[Path]:
        seen: set[int] = set()
        total, beyond = 0, []
        # uv's downloads come last. They are hard-linked into environments, and would keep old ones.
        for folder in [*sorted(folders, key=os.path.getmtime, reverse=True), self.downloads]:
            total += _added_size(folder, seen)
            if total > self.limit and folder.exists():
                beyond.append(folder)
        return beyond


def _added_size(folder: Path, seen: set[int]) -> int:
    size = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with contextlib.suppress(FileNotFoundError):
                status = os.lstat(f"{parent}/{name}")
                size += 0 if status.st_ino in seen else status.st_blocks * 512
                seen.add(status.st_ino)
    return size
