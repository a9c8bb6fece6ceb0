"""The folders of environments: joining them, and telling whether one is whole."""

import asyncio
import contextlib
import os
import stat
from collections.abc import AsyncIterator, Callable, Collection
from pathlib import Path
from typing import TypeVar

from par_supervisor.core.data_folder import DataFolder, link_or_copy, remove_tree

T = TypeVar("T")
_COMPLETE = "par-complete"


@contextlib.asynccontextmanager
async def scratch_folder(data: DataFolder) -> AsyncIterator[Path]:
    scratch = data.scratch_path()
    scratch.mkdir()
    try:
        yield scratch
    finally:
        await asyncio.to_thread(remove_tree, scratch)


async def finish_in_thread(work: Callable[[], T]) -> T:
    """A cancellation waits for it, so that no folder is removed while it still copies."""
    running = asyncio.get_running_loop().run_in_executor(None, work)
    try:
        return await asyncio.shield(running)
    finally:
        while not running.done():
            with contextlib.suppress(asyncio.CancelledError):
                await asyncio.wait([running])
        running.exception()  # Or asyncio would log one that a cancellation overtook.


def link_files(source: Path, target: Path, left_out: Collection[Path] = ()) -> None:
    """Give `target` each plain file that it lacks. A build's symbolic links could lead anywhere."""
    for parent, inner, names in os.walk(source):
        inner[:] = [name for name in inner if Path(parent, name) not in left_out]
        folder = target / Path(parent).relative_to(source)
        folder.mkdir(parents=True, exist_ok=True)
        for name in names:
            path = Path(parent, name)
            if stat.S_ISREG(path.lstat().st_mode) and not os.path.lexists(folder / name):
                link_or_copy(path, folder / name)


def write_new(path: Path, content: bytes) -> None:
    """Never into a file that is there, which other environments and uv's cache may share."""
    path.unlink(missing_ok=True)
    path.write_bytes(content)


def mark_complete(folder: Path, site_packages: Path) -> None:
    listed = [name for name in os.listdir(bytes(site_packages)) if name != b"__pycache__"]
    write_new(folder / _COMPLETE, b"\0".join([bytes(folder), *listed]))


def is_marked(folder: Path) -> bool:
    return (folder / _COMPLETE).exists()


def is_complete(folder: Path, site_packages: Path) -> bool:
    """Its marker holds its path, then the names that were installed in its site-packages.

    Some of a virtual environment's files hold its path, so a moved one must be made again.
    """
    try:
        path, *installed = (folder / _COMPLETE).read_bytes().split(b"\0")
        present = set(os.listdir(bytes(site_packages)))
    except FileNotFoundError:
        return False
    return path == bytes(folder) and present.issuperset(installed)
