"""Where things are inside a package."""

from pathlib import Path

MANIFEST_FILE = "agent.yaml"
REQUIREMENTS_FILE = "requirements.txt"
ENVIRONMENT_FILE = ".env"
SIGNATURE_FILE = ".apkg-signature.json"


def import_roots(folder: Path) -> list[Path]:
    """The folders an agent's modules are imported from, in order."""
    source = folder / "src"
    return [folder, source] if source.is_dir() else [folder]
