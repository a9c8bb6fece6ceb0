"""Results that passed, kept in the workspace that all replicas share."""

import asyncio
import fcntl
import hashlib
import json
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import IO, Literal

from pydantic import BaseModel, ValidationError

from par_coder.result import Result
from par_worker.files import write_atomically

_LOCK_POLL_SECONDS = 0.05


class _Stored(BaseModel):
    format: Literal[1]
    result: Result


class CacheEntry:
    """One cached result, in a file named by a digest of everything that it depends on."""

    def __init__(self, workspace: Path, *identity: object) -> None:
        folder = workspace / "results"
        folder.mkdir(parents=True, exist_ok=True)
        digest = hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()
        self._path = folder / f"{digest}.json"

    def read(self) -> Result | None:
        try:
            stored = _Stored.model_validate_json(self._path.read_bytes())
            os.utime(self._path)
        except (FileNotFoundError, ValidationError):
            return None
        return stored.result

    def write(self, result: Result, keep: int) -> None:
        """Stores the result and keeps the `keep` most recently used. Call it within `locked`."""
        write_atomically(self._path, _Stored(format=1, result=result).model_dump_json().encode())
        entries = []
        for path in self._path.parent.glob("*.json"):
            with suppress(FileNotFoundError):
                entries.append((path.stat().st_mtime_ns, path))
        for _, path in sorted(entries)[:-keep]:
            path.unlink(missing_ok=True)

    @asynccontextmanager
    async def locked(self) -> AsyncIterator[None]:
        """Locks this entry against other tasks and processes. The lock dies with its holder."""
        path = self._path.with_suffix(".lock")
        # A blocking flock would need a thread for each waiter, and could not be cancelled.
        while (lock := _try_lock(path)) is None:
            await asyncio.sleep(_LOCK_POLL_SECONDS)
        with lock:
            try:
                yield
            finally:
                path.unlink(missing_ok=True)


def _try_lock(path: Path) -> IO[bytes] | None:
    lock = path.open("ab")
    with suppress(BlockingIOError, FileNotFoundError):
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        # The last holder may have removed this file between our open and our flock.
        if os.path.samestat(os.fstat(lock.fileno()), path.stat()):
            return lock
    lock.close()
    return None
