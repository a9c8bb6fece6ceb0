"""A lock between the processes that share a workspace, which does not block the event loop."""

import asyncio
import fcntl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

_POLL_INTERVAL = 0.05


class FileLock:
    """An exclusive flock, which the kernel releases if its holder dies."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._queue = asyncio.Lock()  # Keeps this process's waiters in order; only one polls.

    @asynccontextmanager
    async def hold(self) -> AsyncIterator[None]:
        async with self._queue:
            self._path.parent.mkdir(exist_ok=True)
            with self._path.open("w") as lock:
                while not _try_lock(lock.fileno()):
                    await asyncio.sleep(_POLL_INTERVAL)
                yield


def _try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
