"""Finds what a project and its tests need, wherever projects commonly say so."""
# ruff: noqa: RUF012  (pydantic copies each default)

import configparser
import contextlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from apkg_tools.layout import PYLOCK_FILE, PYPROJECT_FILE, REQUIREMENTS_FILE, UV_LOCK_FILE
from apkg_tools.parsing.findings import Findings
from apkg_tools.parsing.requirements import LocalPath, RequirementFiles, check_requirement
from apkg_tools.project.dependencies import Dependencies
from apkg_tools.project.folder import Project
from apkg_tools.project.toml import Table, read_toml
from par_supervisor.environments.environment import Libraries
from par_supervisor.environments.python import OWN_PYTHON

_TEST, _DEV = ("test", "tests", "testing"), ("dev",)
_BASE_FILES = (REQUIREMENTS_FILE, "requirements/base.txt", "tests/requirements.txt")
_FILE_PATTERNS = (
    *("requirements-{}.txt", "requirements_{}.txt", "requirements/{}.txt"),
    *("{}-requirements.txt", "{}_requirements.txt"),
)
_LOCKS = (UV_LOCK_FILE, PYLOCK_FILE, "poetry.lock", "pdm.lock")


class _PoetryGroup(Table):
    dependencies: dict[str, Any] = {}


class _Tool(Table):
    dev_dependencies: Any = ()
    group: dict[str, _PoetryGroup] = {}


class _Tools(Table):
    uv: _Tool = _Tool()
    poetry: _Tool = _Tool()


class _Groups(Table):
    dependency_groups: dict[str, list[str | dict[str, str]]] = {}
    tool: _Tools = _Tools()


class _Locked(Table):
    name: str
    version: str = ""


class _Lock(Table):
    package: list[_Locked] = []
    packages: list[_Locked] = []


class Declared:
    """Its methods block, and raise PackageError for a fault in the project's files."""

    def __init__(self, top: Path) -> None:
        self._findings = Findings(PYPROJECT_FILE)
        self.project = Project(top, self._findings, top)
        self._top = self.project.folder
        self._is_package = self.project.own.is_package or (top / "setup.py").is_file()

    def local_projects(self) -> list[Path]:
        """Those to install: itself if it is a package, and any that it needs by path."""
        found, _ = self._follow((*_TEST, *_DEV), {})
        return [path for path, install in found.local.items() if install]

    def libraries(self, built: Mapping[str, list[str]]) -> Libraries:
        """`built` has each local project's requirements, by the URL of its source."""
        for_tests = self._wanted(_TEST, built)
        if for_tests.wanted == self._wanted((), built).wanted:
            # `dev` often adds large tools, so it is only for a project that has nothing else.
            for_tests = self._wanted(_DEV, built)
            for_tests.wanted.extend(self._from_tox())
        for_tests.wanted.extend(self._from_groups(_DEV))  # As `uv run` does.
        self._findings.raise_errors()
        return for_tests

    def locked(self) -> list[str]:
        """The versions in its lock. They are kept wherever they fit what it asks for now."""
        pins = []
        for path in filter(Path.is_file, (self._top / name for name in _LOCKS)):
            lock = read_toml(path, _Lock, self.project.about(path)) or _Lock()
            for package in (*lock.package, *lock.packages):
                with contextlib.suppress(ValueError):  # A local project may have no version.
                    pins.append(check_requirement(f"{package.name}=={package.version}"))
        self._findings.raise_errors()
        return pins

    def _wanted(self, names: Sequence[str], built: Mapping[str, list[str]]) -> Libraries:
        found, listed = self._follow(names, built)
        wanted = {*found.remote, *listed.requirements, *self._from_groups(names)}
        settings = self.project.own.tool.uv
        constraints = [*listed.constraints, *self._checked(settings.constraint_dependencies)]
        overrides = self._checked(settings.override_dependencies)
        return Libraries(sorted(wanted), [], listed.hashes, constraints, overrides)

    def _follow(
        self, names: Sequence[str], built: Mapping[str, list[str]]
    ) -> tuple[Dependencies, RequirementFiles]:
        files = [*_BASE_FILES, *(form.format(name) for form in _FILE_PATTERNS for name in names)]
        listed = RequirementFiles(self._top, self._findings, names=files)
        by_path = any(line.path == "." for line in listed.paths)
        found = Dependencies(
            self.project, OWN_PYTHON.applies, lambda path: built.get(path.as_uri(), [])
        )
        if self.project.locate(self._top, "."):
            listed.paths.append(LocalPath(".", list(names), None, editable=True))
        found.follow(listed)
        found.local[self._top] = self._is_package or by_path
        self._findings.raise_errors()
        return found, listed

    def _from_groups(self, names: Sequence[str]) -> list[str]:
        path = self._top / PYPROJECT_FILE
        given = (path.is_file() and read_toml(path, _Groups, self._findings)) or _Groups()
        poetry, pending = given.tool.poetry, list(names)
        found = [n for name in names for n in poetry.group.get(name, _PoetryGroup()).dependencies]
        if "dev" in names:
            for older in (given.tool.uv.dev_dependencies, poetry.dev_dependencies):
                found += map(str, older if isinstance(older, list | dict) else ())
        for name in pending:
            for entry in given.dependency_groups.get(name, ()):
                if isinstance(entry, str):
                    found.append(entry)
                elif (included := entry.get("include-group", name)) not in pending:
                    pending.append(included)
        return self._checked(found)

    def _from_tox(self) -> Iterator[str]:
        """The plain requirements of its default environment."""
        settings = configparser.ConfigParser(interpolation=None)
        with contextlib.suppress(configparser.Error, UnicodeError):
            settings.read(self._top / "tox.ini", "utf-8")
        for line in settings.get("testenv", "deps", fallback="").splitlines():
            with contextlib.suppress(ValueError):
                yield check_requirement(line)

    def _checked(self, requirements: Sequence[str]) -> list[str]:
        try:
            return [check_requirement(text) for text in requirements]
        except ValueError as error:
            self._findings.error("", str(error))
            return []
