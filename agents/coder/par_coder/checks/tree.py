"""The folder that ruff and mypy look at."""

import re
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from par_coder.paths import is_python


@contextmanager
def source_tree(files: Mapping[str, str]) -> Iterator[Path]:
    """A temporary folder with only the Python files, so no config. Its parent is scratch space."""
    with tempfile.TemporaryDirectory(prefix="coder-") as scratch:
        root = Path(scratch).resolve() / "project"
        root.mkdir()
        for name, code in files.items():
            if is_python(name):
                (root / name).parent.mkdir(parents=True, exist_ok=True)
                (root / name).write_bytes(code.encode())
        yield root


def import_roots(files: Mapping[str, str]) -> list[str]:
    """The folder itself, and src/ unless the code treats that as a package."""
    as_package = re.compile(r"^\s*(from|import)\s+src\b", re.MULTILINE)
    is_imported = any(as_package.search(code) for name, code in files.items() if is_python(name))
    return ["."] if is_imported or "src/__init__.py" in files else [".", "src"]
