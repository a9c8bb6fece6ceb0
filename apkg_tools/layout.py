"""Where things are inside a package."""

import os
from pathlib import Path

MANIFEST_FILE = "agent.yaml"
REQUIREMENTS_FILE = "requirements.txt"
ENVIRONMENT_FILE = ".env"
SIGNATURE_FILE = ".apkg-signature.json"


def import_roots(folder: Path) -> list[Path]:
    """The folders an agent's modules are imported from, in order."""
    source = folder / "src"
    return [folder, source] if source.is_dir() else [folder]


def is_inside(folder: Path, name: str | Path) -> bool:
    """Whether the path stays in the folder once its links are followed."""
    return Path(os.path.realpath(folder / name)).is_relative_to(os.path.realpath(folder))


def is_file_inside(folder: Path, name: str) -> bool:
    return os.path.isfile(folder / name) and is_inside(folder, name)
