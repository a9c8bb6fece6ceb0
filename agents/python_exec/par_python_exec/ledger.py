"""Records open sessions on disk, so that even after a restart a caller learns of lost state."""

import contextlib
import hashlib
import json
import os
import time
from pathlib import Path
from typing import NamedTuple

_FOLDER = "sessions-v1"
_RETENTION_SECONDS = 30 * 24 * 3600


class SessionKey(NamedTuple):
    agent: str | None
    principal: str
    session_id: str


class Ledger:
    """One empty file for each session that its caller has opened and not closed."""

    def __init__(self, workspace: Path) -> None:
        self._folder = workspace / _FOLDER
        self._folder.mkdir(parents=True, exist_ok=True)

    def knows(self, key: SessionKey) -> bool:
        return self._path(key).exists()

    def record(self, key: SessionKey) -> None:
        # Truncating updates the file's time. utime() may do nothing in a confined worker.
        os.close(os.open(self._path(key), os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600))

    def forget(self, key: SessionKey) -> None:
        self._path(key).unlink(missing_ok=True)

    def forget_old(self) -> None:
        for path in self._folder.iterdir():
            with contextlib.suppress(FileNotFoundError):
                if path.stat().st_mtime < time.time() - _RETENTION_SECONDS:
                    path.unlink()

    def _path(self, key: SessionKey) -> Path:
        return self._folder / hashlib.sha256(json.dumps(key).encode()).hexdigest()
