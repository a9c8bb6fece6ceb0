"""Makes an environment from cached parts: a set of libraries, and a project's editable install.

Each request gets a folder of its own, of hard links to those parts. So the cache can be collected,
or deleted, while its environments are in use.
"""

import asyncio
import json
import os
import shutil
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from packaging.requirements import Requirement

from apkg_tools.errors import PackageError
from apkg_tools.parsing.requirements import check_requirement
from apkg_tools.parsing.units import format_duration
from par_supervisor.core.data_folder import DataFolder, link_or_copy
from par_supervisor.core.errors import StartFailed, storage_failure
from par_supervisor.core.settings import Settings
from par_supervisor.core.tasks import Tasks
from par_supervisor.environments.environment import Libraries, key_of
from par_supervisor.environments.folders import (
    finish_in_thread,
    is_complete,
    scratch_folder,
)
from par_supervisor.environments.installer import Installer
from par_supervisor.environments.libraries import LibraryEnvironments
from par_supervisor.environments.on_demand import editable, sources
from par_supervisor.environments.on_demand.declared import Declared
from par_supervisor.environments.on_demand.eviction import Evictor
from par_supervisor.environments.python import OWN_PYTHON
from par_supervisor.environments.records import Records
from par_supervisor.environments.uv import Uv
from par_supervisor.system.jobs import Jobs
from par_supervisor.system.reaper import Reaper

_DEFAULT_BACKEND = ["setuptools"]
# These backends ask for it only once they run.
_NEED_EDITABLES = ("hatchling", "pdm")


@dataclass(frozen=True)
class SentProject:
    archive: Path
    location: str
    """Where the worker keeps the files that are to run."""
    owner: str
    """A build runs the project's code, so only its owner is given it again."""


class OnDemandEnvironments:
    def __init__(
        self, settings: Settings, data: DataFolder, reaper: Reaper, jobs: Jobs, tasks: Tasks
    ) -> None:
        self._settings, self._data, self._tasks = settings, data, tasks
        self._folders, downloads = data.installs / "parts", data.installs / "downloads"
        self._resolved = data.installs / "resolved"
        uv = Uv(reaper, jobs, downloads, False, index_hosts=settings.index_host)
        self._installer = Installer(uv, reaper, data)
        self._records = Records(self._resolved)
        self._libraries = LibraryEnvironments(self._installer, self._records, self._folders)
        self._evictor = Evictor(
            data, self._folders, downloads, self._records, settings.install_cache
        )

    async def make(
        self, target: Path, dependencies: Sequence[str], project: SentProject | None
    ) -> None:
        """Make a virtual environment at `target`, or raise `install_failed` with the cause."""
        try:
            for folder in (self._data.installs, self._folders, self._resolved):
                folder.mkdir(exist_ok=True, mode=0o700)
            with self._evictor.in_use():
                async with asyncio.timeout(self._settings.build_timeout):
                    await self._make(target, dependencies, project)
        except PackageError as error:
            raise StartFailed(str(error), "install_failed") from None
        except TimeoutError:
            limit = format_duration(self._settings.build_timeout)
            message = f"Installing took longer than {limit}, the --build-timeout."
            raise StartFailed(message, "install_failed") from None
        except OSError as error:
            raise StartFailed(storage_failure(error).message, "install_failed") from None
        finally:
            self._tasks.start(self._evictor.collect())

    async def _make(
        self, target: Path, dependencies: Sequence[str], project: SentProject | None
    ) -> None:
        asked = await asyncio.to_thread(_checked, dependencies)
        libraries, locked, built = Libraries(), list[str](), None
        if project:
            async with scratch_folder(self._data) as scratch:
                top, limit = scratch / "project", self._settings.max_unpacked
                await finish_in_thread(lambda: sources.unpack(project.archive, top, limit))
                declared = await asyncio.to_thread(Declared, top)
                locked = await asyncio.to_thread(declared.locked)
                built, libraries = await self._read_project(declared, project.owner)
        wanted = sorted({*asked, *libraries.wanted})
        beneath = await self._with_libraries(replace(libraries, wanted=wanted), locked)
        await finish_in_thread(lambda: _join(target, beneath, built, project))

    async def _read_project(self, declared: Declared, owner: str) -> tuple[Path | None, Libraries]:
        """Its editable install, if it is a package, and the libraries that it needs."""
        top = declared.project.folder
        if not (local := await asyncio.to_thread(declared.local_projects)):
            return None, await asyncio.to_thread(declared.libraries, {})
        files = await asyncio.to_thread(sources.fingerprint, top)
        folder = self._folders / key_of([ascii([owner, files, OWN_PYTHON])])
        async with self._libraries.lock(folder.name):
            if is_complete(folder, OWN_PYTHON.site_packages(folder)):
                os.utime(folder)
            else:
                needs = await asyncio.to_thread(_backends, declared, local)
                backends = await self._with_libraries(Libraries(needs), [])
                # The build gets a copy, as it could leave links among the files that we read.
                async with scratch_folder(self._data) as scratch:
                    copy = await finish_in_thread(lambda: shutil.copytree(top, scratch / top.name))
                    copied = [copy / path.relative_to(top) for path in local]
                    await editable.build(self._installer, copy, copied, backends, folder)
        built = await asyncio.to_thread(editable.requirements_of, folder, top)
        return folder, await asyncio.to_thread(declared.libraries, built)

    async def _with_libraries(self, libraries: Libraries, preferred: Sequence[str]) -> Path:
        every = [*libraries.wanted, *libraries.constraints, *libraries.overrides]
        await asyncio.to_thread(_checked, every)
        key = key_of([json.dumps([asdict(libraries), preferred], sort_keys=True)])
        found = await self._libraries.ensure(
            key, libraries, OWN_PYTHON, [], lambda line: None, preferred
        )
        assert found.path is not None
        os.utime(found.path)
        return found.path


def _checked(requirements: Sequence[str]) -> list[str]:
    try:
        checked = [check_requirement(text) for text in requirements]
    except ValueError as error:
        raise PackageError(f"dependencies: {error}") from None
    for requirement in map(Requirement, checked):
        if requirement.url:
            raise PackageError(
                f"{requirement.name} is given by URL, and only the package index is used here. "
                "Ask for a version that the index has."
            )
    return checked


def _backends(declared: Declared, local: Sequence[Path]) -> list[str]:
    needs: set[str] = set()
    for path in filter(Path.is_dir, local):
        system = declared.project.pyproject(path).build_system or {}
        requires = system.get("requires", _DEFAULT_BACKEND)
        needs.update(map(str, requires if isinstance(requires, list) else ()))
        if str(system.get("build-backend")).startswith(_NEED_EDITABLES):
            needs.add("editables")
    return _checked(sorted(needs))


def _join(target: Path, libraries: Path, built: Path | None, project: SentProject | None) -> None:
    shutil.copytree(libraries, target, symlinks=True, copy_function=link_or_copy)
    if project:
        editable.add_project(target, built, project.location)
