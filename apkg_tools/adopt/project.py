"""Reads the files of a project that has no manifest. None of its code is run."""

import contextlib
import json
import tomllib
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any, TypeVar

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from apkg_tools.errors import PackageError
from apkg_tools.layout import is_file_inside
from apkg_tools.package.ignore import source_files
from apkg_tools.parsing.findings import Findings
from apkg_tools.parsing.text_files import read_text

T = TypeVar("T")

_NOT_THE_PROGRAM = {"test", "tests", "__tests__", "docs", "examples", "benchmarks", "vendor"}
_MOST_SOURCES = 2000
_LARGEST_SOURCE = 2**19


class Project:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        # Only what would be packed counts: an ignored lock file won't be there at deploy.
        packed = (path.as_posix() for path in source_files(folder, has_setup=True))
        self.files = {name for name in packed if is_file_inside(folder, name)}

    def text(self, name: str) -> str:
        return read_text(self.folder / name, Findings(name)) if name in self.files else ""

    def json(self, name: str) -> dict[str, Any]:
        try:
            value = json.loads(self.text(name)) if name in self.files else {}
        except json.JSONDecodeError as error:
            message = f"{name}:{error.lineno}: not valid JSON: {error.msg}. Correct that line."
            raise PackageError(message) from None
        except (ValueError, RecursionError):
            value = None
        if not isinstance(value, dict):
            raise PackageError(f"{name}: this should be a JSON object, in braces.")
        return value

    def toml(self, name: str) -> dict[str, Any]:
        try:
            return tomllib.loads(self.text(name))
        except (ValueError, RecursionError) as error:
            raise PackageError(f"{name}: not valid TOML: {error}. Correct that line.") from None

    def sources(self, *suffixes: str) -> list[str]:
        """The program's source files, the nearest to the top first. Tests are left out."""
        paths = (PurePosixPath(name) for name in self.files if name.endswith(suffixes))
        names = [
            str(path)
            for path in paths
            if _NOT_THE_PROGRAM.isdisjoint(path.parts[:-1])
            and not path.name.startswith(("test_", "conftest."))
            and not path.stem.endswith(("_test", ".test", ".spec"))
            and (self.folder / path).stat().st_size <= _LARGEST_SOURCE
        ]
        return sorted(names, key=lambda name: (name.count("/"), name))[:_MOST_SOURCES]

    @cached_property
    def pyproject(self) -> dict[str, Any]:
        return self.toml("pyproject.toml")

    def requirements(self, folder: str = ".") -> list[Requirement]:
        """What a folder's pyproject.toml and requirements.txt ask for, by name."""
        inner = PurePosixPath(folder)
        lines = pick(self.toml(str(inner / "pyproject.toml")), "project.dependencies", list)
        text = self.text(str(inner / "requirements.txt")).replace("\\\n", " ")
        lines += [line.split(" #")[0].split(" --")[0] for line in text.split("\n")]
        return list(_requirements(lines))

    def declares(self, library: str, extra: str = "") -> bool:
        return _find(self.requirements(), library, extra) is not None

    def for_development(self, library: str, extra: str = "") -> str | None:
        """The requirement as a dependency group or an extra has it. PAR installs neither."""
        tables = ("dependency-groups", "project.optional-dependencies")
        groups = [pick(self.pyproject, table, dict) for table in tables]
        lines = [line for group in groups for name in group for line in pick(group, name, list)]
        return _find(_requirements(lines), library, extra)


def _find(requirements: Iterable[Requirement], library: str, extra: str) -> str | None:
    for each in requirements:
        if canonicalize_name(each.name) == library and (not extra or extra in each.extras):
            return str(each)
    return None


def pick(document: Any, path: str, kind: type[T]) -> T:
    """The value at a dotted path; an empty one if it is missing or of another type."""
    for key in path.split("."):
        document = document.get(key) if isinstance(document, dict) else None
    return document if isinstance(document, kind) else kind()


def _requirements(lines: list[Any]) -> Iterator[Requirement]:
    for line in lines:
        with contextlib.suppress(InvalidRequirement):  # `apkg validate` reports those.
            yield Requirement(str(line).strip())
