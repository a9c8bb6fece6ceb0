"""Where things are inside a package."""

import os
from pathlib import Path

MANIFEST_FILE = "agent.yaml"
REQUIREMENTS_FILE = "requirements.txt"
PYPROJECT_FILE = "pyproject.toml"
UV_LOCK_FILE = "uv.lock"
PYLOCK_FILE = "pylock.toml"
PYTHON_VERSION_FILE = ".python-version"
OUTSIDE_FOLDER = ".apkg-outside"
ENVIRONMENT_FILE = ".env"
SIGNATURE_FILE = ".apkg-signature.json"
# An agent may list PAR for its editor's sake. It always gets the PAR that runs it.
OWN_DISTRIBUTION = "par-supervisor"


def import_roots(folder: Path) -> list[Path]:
    """The folders an agent's modules are imported from, in order."""
    source = folder / "src"
    return [folder, source] if source.is_dir() else [folder]


def is_inside(folder: Path, name: str | Path) -> bool:
    """Whether the path stays in the folder once its links are followed."""
    return Path(os.path.realpath(folder / name)).is_relative_to(os.path.realpath(folder))


def is_file_inside(folder: Path, name: str) -> bool:
    return os.path.isfile(folder / name) and is_inside(folder, name)


def packed_name(name: str) -> str:
    """A file's name as a package holds it: its bytes read as UTF-8, whatever the locale."""
    return os.fsencode(name).decode("utf-8", "surrogateescape")


def local_name(name: str) -> str:
    """The reverse of `packed_name`."""
    return os.fsdecode(name.encode("utf-8", "surrogateescape"))
