"""Reads a lock as a list of versions and hashes. Where it says that they came from is not used."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from packaging.markers import Marker
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from apkg_tools.errors import PackageError
from apkg_tools.layout import OWN_DISTRIBUTION, PYLOCK_FILE, UV_LOCK_FILE
from apkg_tools.parsing.requirements import RequirementFiles, requirement_name
from apkg_tools.project.dependencies import NOT_LOCAL
from apkg_tools.project.folder import Project
from apkg_tools.project.locks import Pylock, UvLock
from apkg_tools.project.toml import read_toml
from par_supervisor.core.errors import StartFailed
from par_supervisor.environments.python import Python
from par_supervisor.environments.uv import Uv
from par_supervisor.system.jobs import JobResult
from par_supervisor.system.reaper import describe_exit


@dataclass
class Lock:
    """The part of a lock that applies to one Python on this machine."""

    pins: dict[str, list[str]] = field(default_factory=dict)  # Each with its hashes.
    local: list[Path] = field(default_factory=list)

    def add_local(self, project: Project, given: str) -> None:
        assert project.lock is not None
        if (path := project.locate(project.lock.parent, given)) is None:
            raise PackageError(f"{project.lock.name}: {given!r} {NOT_LOCAL} Then lock again.")
        self.local.append(path)


async def read_uv_lock(uv: Uv, project: Project, python: Python) -> tuple[Lock, bool]:
    """The lock, and whether uv found it up to date. It can't tell if that takes a build."""
    path = project.root / UV_LOCK_FILE
    findings = project.about(path)
    described = await asyncio.to_thread(read_toml, path, UvLock, findings)
    findings.raise_errors()
    assert described is not None
    folders = filter(None, (project.locate(project.root, p) for p in described.local_paths()))
    static = all(project.pyproject(folder).is_static for folder in folders if folder.is_dir())
    scratch = project.top.parent
    (out := scratch / "export").mkdir()

    async def run(*arguments: str) -> JobResult:
        return await uv.run_confined(
            *(*arguments, "--project", str(project.folder), "--python", python.executable),
            scratch=scratch,
            read=python.readable,
            write=[out],
            offline=True,
        )

    result = await run(
        *("export", "--quiet", "--frozen", "--no-default-groups", "--no-editable", "--no-header"),
        *("--no-annotate", "--no-emit-package", OWN_DISTRIBUTION),
        *("--output-file", str(out / "requirements.txt")),
    )
    if static and not result.problem:
        result = await run("lock", "--check", "--no-build", *described.flags())
        if result.problem == describe_exit(1):  # Its output only says that it can't lock offline.
            raise StartFailed(
                f"{UV_LOCK_FILE} is out of date: it doesn't match pyproject.toml. "
                "Run `uv lock`, and deploy again.",
                "install_failed",
            )
    if result.problem:
        unread = f"{UV_LOCK_FILE} can't be read, or is out of date. Run `uv lock`."
        raise StartFailed(unread, "install_failed", result.output)
    exported = await asyncio.to_thread(RequirementFiles, out, findings, exported=True)
    findings.raise_errors()
    lock = Lock()
    for text in exported.requirements:
        if python.applies((pin := Requirement(text)).marker):
            pin.marker = None
            lock.pins[str(pin)] = exported.hashes.get(text, [])
    for line in exported.paths:
        if python.applies(Marker(line.marker) if line.marker else None):
            lock.add_local(project, line.path)
    return lock, static


def read_pylock(project: Project, python: Python) -> Lock:
    path = project.folder / PYLOCK_FILE
    findings = project.about(path)
    described = read_toml(path, Pylock, findings)
    findings.raise_errors()
    assert described is not None
    if not described.lock_version.startswith("1."):
        raise PackageError(f"{PYLOCK_FILE}: PAR reads lock-version 1 only. Upgrade PAR.")
    groups = {"dependency_groups": frozenset(described.default_groups)}
    lock = Lock()
    for package in described.packages:
        try:
            marker = Marker(package.marker) if package.marker else None
            if marker and not marker.evaluate({**python.marker_values(), **groups}, "lock_file"):
                continue
            if package.local_path is None:
                lock.pins[package.requirement()] = package.hashes()
            elif canonicalize_name(package.name) != OWN_DISTRIBUTION:
                lock.add_local(project, package.local_path)
        except (ValueError, KeyError) as error:
            findings.error(package.name, str(error))
    return lock


def check_meets(
    project: Project, lock: Lock, requirements: Sequence[str], excused: Sequence[str]
) -> None:
    """Refuse a lock that lacks something that the project asks for."""
    assert project.lock is not None
    pins = {requirement_name(pin): Requirement(pin) for pin in lock.pins}
    for text in requirements:
        name = requirement_name(text)
        if name in map(requirement_name, excused):
            continue
        versions = [clause.version for clause in pins[name].specifier] if name in pins else None
        allowed = Requirement(text).specifier
        if versions is None or not all(allowed.contains(v, prereleases=True) for v in versions):
            raise StartFailed(
                f"{project.lock.name} is out of date: the project needs {text}. "
                "Lock it again, and deploy again.",
                "install_failed",
            )
