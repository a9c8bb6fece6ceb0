"""What a file's name may be, and what it says about the file."""

import re
import unicodedata
from collections.abc import Iterable
from pathlib import PurePosixPath

_MAX_PATH_BYTES = 240
_LANGUAGES = {".py": "python", ".pyi": "python", ".md": "markdown", ".txt": "text", ".yml": "yaml"}


def clean_path(name: str) -> str:
    """The name in its one spelling. ValueError unless it is a file inside the folder."""
    if any(unicodedata.category(character).startswith("C") for character in name):
        raise ValueError(f"{name[:80]!r} has a control character; use a plain file name")
    if len(name.encode()) > _MAX_PATH_BYTES:
        raise ValueError(f"{name[:80]!r} is over {_MAX_PATH_BYTES} bytes; use a shorter name")
    if "\\" in name:
        raise ValueError(f"{name!r} has a backslash; separate folders with /")
    path = PurePosixPath(name)
    if path.is_absolute() or ".." in path.parts or re.match(r"~|[A-Za-z]:", str(path)):
        raise ValueError(f"{name!r} leaves the folder; use a relative path without '..'")
    if name.rpartition("/")[2].strip() in ("", "."):
        raise ValueError(f"{name!r} names no file; end it with a file name")
    if ".git" in (part.lower() for part in path.parts):
        raise ValueError(f"{name!r} is inside .git; leave that folder alone")
    return str(path)


def folder_clash(names: Iterable[str]) -> str | None:
    """A name that is used both for a file and for a folder."""
    files = set(names)
    folders = {str(parent) for name in files for parent in PurePosixPath(name).parents}
    return min(files & folders, default=None)


def is_python(name: str) -> bool:
    return language_of(name) == "python"


def is_test(name: str) -> bool:
    return re.fullmatch(r"test_.*\.py|.*_test\.py", PurePosixPath(name).name) is not None


def is_implementation(name: str) -> bool:
    """A module that is neither a test nor a helper of tests."""
    path = PurePosixPath(name)
    helper = path.name == "conftest.py" or "tests" in path.parts
    return path.suffix == ".py" and not helper and not is_test(name)


def language_of(name: str) -> str:
    suffix = PurePosixPath(name).suffix
    return _LANGUAGES.get(suffix, suffix.removeprefix(".") or "text")
