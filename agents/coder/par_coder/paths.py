"""What a file's name may be, and what it says about the file."""

import re
import unicodedata
from pathlib import PurePosixPath

from par_worker import files

_MAX_PATH_BYTES = 240


def clean_path(name: str) -> str:
    """Normalises a name, more strictly than usual as it goes into prompts and command lines."""
    path = files.clean_path(name)
    if any(unicodedata.category(character).startswith("C") for character in name):
        raise ValueError(f"{name[:80]!r} has a control character; use a plain file name")
    if len(name.encode()) > _MAX_PATH_BYTES:
        raise ValueError(f"{name[:80]!r} is over {_MAX_PATH_BYTES} bytes; use a shorter name")
    if "\\" in name:
        raise ValueError(f"{name!r} has a backslash; separate folders with /")
    if re.match(r"~|[A-Za-z]:", path):
        raise ValueError(f"{name!r} leaves the folder; use a relative path")
    if ".git" in path.lower().split("/"):
        raise ValueError(f"{name!r} is inside .git; leave that folder alone")
    return path


def is_python(name: str) -> bool:
    return files.language_of(name) == "python"


def is_test(name: str) -> bool:
    return re.fullmatch(r"test_.*\.py|.*_test\.py", PurePosixPath(name).name) is not None


def is_implementation(name: str) -> bool:
    """A module that is neither a test nor a helper of tests."""
    path = PurePosixPath(name)
    helper = path.name == "conftest.py" or "tests" in path.parts
    return path.suffix == ".py" and not helper and not is_test(name)
