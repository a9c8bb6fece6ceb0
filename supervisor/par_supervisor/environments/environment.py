"""What is asked of an environment, and what an agent is given."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from par_supervisor.environments.python import OWN_PYTHON, Python


@dataclass(frozen=True)
class Libraries:
    """What to install from an index. Each requirement has been checked."""

    wanted: list[str] = field(default_factory=list)
    """Resolved, with all that they need."""
    locked: list[str] = field(default_factory=list)
    """Installed as they are."""
    hashes: dict[str, list[str]] = field(default_factory=dict)
    """The hashes that a file may have, by the requirement that it meets."""
    constraints: list[str] = field(default_factory=list)
    overrides: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Environment:
    path: Path | None = None  # None where the runtime's own libraries suffice.
    python: Python = OWN_PYTHON
    own_versions: bool = False  # Of libraries that the template has loaded.
    modules: frozenset[str] = frozenset()
    runtime: Path | None = None  # On another Python, a virtual environment with only PAR's code.
    libraries: "Environment | None" = None  # What it falls back on, if it is a layer: see layers.py
    has_plugins: bool = False  # Whether the layer has entry points other than scripts.

    @property
    def virtualenvs(self) -> list[Path]:
        """Its own folder, and the one that it falls back on."""
        own = [self.path] if self.path else []
        return own + (self.libraries.virtualenvs if self.libraries else [])

    @property
    def readable(self) -> list[str]:
        """All that a process must be able to read in order to use it."""
        folders = [str(path) for path in (*self.virtualenvs, self.runtime) if path]
        return [*folders, *self.python.readable]


def key_of(parts: Iterable[str]) -> str:
    return hashlib.sha256("\n".join(sorted(parts)).encode()).hexdigest()[:16]
