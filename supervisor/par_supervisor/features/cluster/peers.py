"""The keys that this pod shares with other agents, one for each caller and callee."""

import logging
import os
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

log = logging.getLogger("par")


class Callee(BaseModel, frozen=True):
    host: str  # Has an address for each of its ready pods.
    port: int
    key: str


class Peers(BaseModel, frozen=True):
    format: Literal[1] = 1
    callers: dict[str, str] = {}
    callees: dict[str, Callee] = {}


class PeersFile:
    """Kubernetes replaces a mounted Secret by swapping a link, so the path is followed afresh."""

    def __init__(self, path: str) -> None:
        self._path = Path(path)
        self._stamp: tuple[int, int] | None = (0, 0)
        self._peers = Peers()

    def current(self) -> Peers:
        """With no readable file, nobody may call or be called."""
        stamp = None
        try:
            status = os.stat(self._path)
            if (stamp := (status.st_ino, status.st_mtime_ns)) != self._stamp:
                self._peers = Peers.model_validate_json(self._path.read_bytes())
        except (OSError, ValidationError) as error:
            if stamp != self._stamp:  # Only the type: a ValidationError would quote the keys.
                log.error("%s can't be read: %s", self._path, type(error).__name__)
            self._peers = Peers()
        self._stamp = stamp
        return self._peers
