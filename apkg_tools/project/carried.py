"""The parts of a project that lie outside the agent's folder, and how a package carries them.

They are packed under `.apkg-outside/files/`, each at its place below the nearest folder that holds
them all. `.apkg-outside/layout.json` gives the place of the agent's own folder among them.
"""

import json
import os
import shutil
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from apkg_tools.errors import PackageError
from apkg_tools.layout import OUTSIDE_FOLDER, PYPROJECT_FILE, UV_LOCK_FILE, is_file_inside
from apkg_tools.parsing.findings import Findings
from apkg_tools.parsing.requirements import RequirementFiles
from apkg_tools.parsing.text_files import read_text
from apkg_tools.project.dependencies import NOT_LOCAL, Dependencies
from apkg_tools.project.folder import Project
from apkg_tools.project.locks import Pylock, UvLock
from apkg_tools.project.toml import read_toml

FORMAT = 1
LAYOUT_FILE = f"{OUTSIDE_FOLDER}/layout.json"
FILES_FOLDER = f"{OUTSIDE_FOLDER}/files"


@dataclass(frozen=True)
class Parts:
    """All that installing a project reads, inside the agent's folder or not."""

    files: set[Path]
    folders: set[Path]


def find_parts(project: Project, listed: RequirementFiles) -> Parts:
    local = set(Dependencies(project).follow(None if project.lock else listed).local)
    described = {project.root, *map(project.workspace_root, local)}
    if project.lock and project.lock.name == UV_LOCK_FILE:
        # To check the lock, uv reads the pyproject.toml of every project in it, needed or not.
        uv_lock = read_toml(project.lock, UvLock, project.about(project.lock))
        described |= _locate(project, project.lock, uv_lock.local_paths() if uv_lock else [])
    elif project.lock and (lock := read_toml(project.lock, Pylock, project.about(project.lock))):
        paths = [path for package in lock.packages if (path := package.local_path)]
        local |= _locate(project, project.lock, paths)
    files = {path / PYPROJECT_FILE if path.is_dir() else path for path in local | described}
    files.update(filter(None, (project.lock, project.version_file)))
    return Parts(set(filter(project.has_file, files)), set(filter(Path.is_dir, local)))


def _locate(project: Project, lock: Path, paths: list[str]) -> set[Path]:
    found = {given: project.locate(lock.parent, given) for given in paths}
    for given in (given for given, path in found.items() if path is None):
        project.about(lock).error("", f"{given!r} {NOT_LOCAL} Then lock again.")
    return set(filter(None, found.values()))


def layout_record(place: Path) -> bytes:
    return json.dumps({"format": FORMAT, "folder": place.as_posix()}).encode()


def lay_out(package: Path, top: Path) -> Path:
    """Copy an unpacked package into `top`, as its author had it. Returns the agent's folder."""
    folder = top / _place(package)
    leave_out = shutil.ignore_patterns(OUTSIDE_FOLDER, "__pycache__")
    shutil.copytree(package, folder, symlinks=True, ignore=leave_out)
    carried = package / FILES_FOLDER
    for parent, _, names in os.walk(carried):
        for source in (Path(parent, name) for name in names):
            target = top / source.relative_to(carried)
            # Neither links nor the agent's own folder: a link there could lead a file elsewhere.
            if not source.is_symlink() and not target.is_relative_to(folder):
                target.parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(source, target)
    return folder


def _place(package: Path) -> PurePosixPath:
    if not is_file_inside(package, LAYOUT_FILE):
        return PurePosixPath("agent")
    try:
        record = json.loads(read_text(package / LAYOUT_FILE, Findings(LAYOUT_FILE)))
        known, place = record["format"] == FORMAT, PurePosixPath(record["folder"])
    except (ValueError, TypeError, KeyError, RecursionError):
        known, place = False, PurePosixPath()
    leaves = place.is_absolute() or ".." in place.parts or "\0" in str(place)
    if not known or not place.parts or leaves:
        raise PackageError(
            f"{LAYOUT_FILE}: this PAR can't read it. Upgrade PAR, or build the package again."
        )
    return place
