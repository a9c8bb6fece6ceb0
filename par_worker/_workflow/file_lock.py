"""A lock between the processes that share a workspace, which does not block the event loop."""

import asyncio
import fcntl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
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
                while True:
                    with suppress(BlockingIOError):
                        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                        break
                    await asyncio.sleep(_POLL_INTERVAL)
                yield
