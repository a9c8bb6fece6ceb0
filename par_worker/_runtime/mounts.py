"""`ctx.mounts`."""

import os
from collections.abc import Sequence
from pathlib import Path

from par_wire.spec import MOUNT_PREFIX, Mount


class Mounts(dict[str, Path]):
    """Host folders by name. With no supervisor to grant any, PAR_MOUNT_NAME variables give them."""

    def __init__(self, agent: str, granted: Sequence[Mount] | None) -> None:
        self._agent = agent
        if granted is not None:
            self.update({mount.name: Path(mount.path) for mount in granted})
            return
        for variable, path in os.environ.items():
            if variable.startswith(MOUNT_PREFIX):
                self[variable.removeprefix(MOUNT_PREFIX).lower()] = Path(path)

    def __missing__(self, name: str) -> Path:
        command = f"par-supervisor config set {self._agent} mounts.{name}=/a/folder"
        raise KeyError(f"No folder is mounted as {name}. The operator grants one with: {command}")
