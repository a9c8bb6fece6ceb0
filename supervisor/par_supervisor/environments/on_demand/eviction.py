"""Chooses what to delete from the cache of environments, longest unused first."""

import contextlib
import os
from collections.abc import Iterable
from pathlib import Path


def beyond_limit(folders: Iterable[Path], downloads: Path, limit: int) -> list[Path]:
    """The folders that don't fit. A folder's time is that of its last use. This blocks."""
    times = {}
    for folder in folders:
        with contextlib.suppress(FileNotFoundError):
            times[folder] = folder.stat().st_mtime
    seen: set[int] = set()
    total, beyond = 0, []
    # uv's downloads come last. They are hard-linked into environments, and would keep old ones.
    for folder in [*sorted(times, key=times.__getitem__, reverse=True), downloads]:
        total += _added_size(folder, seen)
        if total > limit:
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
