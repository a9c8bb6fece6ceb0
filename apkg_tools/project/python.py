"""Which Python runs an agent."""

import json
import os
import platform
import subprocess
import tomllib
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from apkg_tools.layout import PYPROJECT_FILE
from apkg_tools.parsing.findings import Findings
from apkg_tools.parsing.python_versions import as_range
from apkg_tools.parsing.text_files import LOCK_LIMIT, read_text
from apkg_tools.project.folder import Project

WORKER_PYTHONS = ">=3.11"
_OLD = "exports need Python 3.11 or later"
_LATEST_MINOR, _LATEST_PATCH = 30, 40


def has_python_worker(values: Mapping[str, Any]) -> bool:
    """Whether PAR's worker runs in the agent's environment, or only the agent's own program."""
    return not (values.get("command") or values.get("mcp_server"))


def wanted_python(project: Project, values: Mapping[str, Any], findings: Findings) -> str:
    """The versions that may run it, as a range. Empty if any may."""
    floor = WORKER_PYTHONS if has_python_worker(values) else ""
    required = _required(project)
    if not overlap(required, floor):
        about = project.about(project.folder / PYPROJECT_FILE)
        about.error("project.requires-python", f"{_OLD}. Allow one, or use `command`.")
    chosen, about, key = as_range(values.get("python") or ""), findings, "python"
    if not overlap(chosen, floor):
        findings.error(key, f"{_OLD}. Choose one, or use `command`.")
    if not chosen and project.version_file:
        about, key = project.about(project.version_file), ""
        chosen = _from_version_file(read_text(project.version_file, about), floor, about)
    if not overlap(chosen, required):
        about.error(key, f"the project requires Python {required}. Make the two agree.")
    wanted = ",".join(filter(None, (chosen, required)))
    too_old = floor and overlap(wanted, "<3.11")
    return ",".join(filter(None, (wanted, floor))) if too_old else wanted


def is_running(versions: str) -> bool:
    """Whether the Python that runs PAR is in this range."""
    return SpecifierSet(versions).contains(platform.python_version(), prereleases=True)


def find_command(versions: str) -> list[str]:
    """Has uv print the path of a Python in this range. It reads no project's settings."""
    return _uv_python("find", "--system", "--no-project", f"cpython{versions}")


def installed_versions() -> list[str]:
    """The versions of Python that uv finds on this machine, newest first."""
    command = _uv_python("list", "--only-installed", "--output-format", "json", "cpython")
    listing = subprocess.run(command, capture_output=True).stdout or "[]"
    return list(dict.fromkeys(python["version"] for python in json.loads(listing)))


def _uv_python(*arguments: str) -> list[str]:
    from uv import find_uv_bin

    flags = ("--no-config", "--no-cache", "--offline", "--directory", os.sep)
    return [find_uv_bin(), "python", *arguments, *flags]


@lru_cache
def overlap(*ranges: str) -> bool:
    """Whether some version of Python 3 is in all of these ranges."""
    both = SpecifierSet(",".join(filter(None, ranges)))
    versions = (f"3.{m}.{p}" for m in range(_LATEST_MINOR, -1, -1) for p in range(_LATEST_PATCH))
    return any(map(both.contains, versions))


def _required(project: Project) -> str:
    stated = {}
    if project.own.project:
        stated[project.folder / PYPROJECT_FILE] = project.own.project.requires_python
    if project.lock:  # In a workspace, it has the range that suits every member.
        text = read_text(project.lock, project.about(project.lock), LOCK_LIMIT)
        stated[project.lock] = _required_by_lock(text)
    required = SpecifierSet()
    for path, text in stated.items():
        try:
            required &= SpecifierSet(text)
        except InvalidSpecifier:
            problem = f"{text!r} is not a range of versions. Write it like >=3.12."
            project.about(path).error("requires-python", problem)
    return str(required)


def _required_by_lock(text: str) -> str:
    """Parses only the keys above its first table. The whole file is checked when it is used."""
    try:
        return str(tomllib.loads(text.partition("\n[")[0]).get("requires-python", ""))
    except (tomllib.TOMLDecodeError, RecursionError):
        return ""


def _from_version_file(text: str, floor: str, findings: Findings) -> str:
    """Its first version. As with uv, the file may also hold what only pyenv understands."""
    lines = (line.partition("#")[0].strip() for line in text.split("\n"))
    try:
        chosen = as_range(next(filter(None, lines), ""))
    except ValueError as error:
        findings.warn("", f"ignored: {error}")
        return ""
    if not overlap(chosen, floor):
        findings.warn("", f"ignored: {_OLD}. Name one of those.")
        return ""
    return chosen
