"""Finds or makes the environment of a revision.

A plain list of dependencies has one record, under the list's key. A project has a second, under
its package's digest: which Python and libraries it needs, and whether it has parts to build. Those
parts get a folder for each version: see layers.py.
"""

import asyncio
import contextlib
import json
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from pathlib import Path

from apkg_tools.errors import PackageError
from apkg_tools.manifest import Manifest
from par_supervisor.core.data_folder import DataFolder
from par_supervisor.core.errors import StartFailed
from par_supervisor.core.settings import Settings
from par_supervisor.environments.environment import Environment, Libraries, key_of
from par_supervisor.environments.folders import is_complete, mark_complete, scratch_folder
from par_supervisor.environments.installer import Installer
from par_supervisor.environments.layers import add_built, with_built
from par_supervisor.environments.libraries import LibraryEnvironments
from par_supervisor.environments.project import ProjectCopy
from par_supervisor.environments.python import OWN_PYTHON, Pythons
from par_supervisor.environments.records import Record, Records
from par_supervisor.environments.runtime_libraries import without_par
from par_supervisor.environments.uv import Progress, Uv
from par_supervisor.store.revision import Revision
from par_supervisor.system.jobs import Jobs
from par_supervisor.system.reaper import Reaper, compile_bytecode
from par_wire.needs import worker_needs

# Agents with the same plain list share an environment, so it must suit any kind of worker.
_ANY_WORKER = [*worker_needs(Manifest(name="any", version="0")), "fastapi", "uvicorn"]
_PASSED_OVER = (
    "Warning: this version runs on PAR's own Python, with only `dependencies` and "
    "requirements.txt. Its project's other files can't be used:"
)


class Environments:
    def __init__(self, settings: Settings, data: DataFolder, reaper: Reaper, jobs: Jobs) -> None:
        uv = Uv(reaper, jobs, data.cache, share_passwords=settings.allow_source_builds)
        self._data = data
        self._installer = Installer(uv, reaper, data)
        self._pythons = Pythons(uv, data.root / "pythons", settings.allow_python_downloads)
        self._records = Records(self._data.resolved)
        self._libraries = LibraryEnvironments(self._installer, self._records, data.environments)
        self._ready: dict[str, Environment] = {}

    async def ensure(self, revision: Revision, package: Path, progress: Progress) -> Environment:
        """`package` is the folder of its unpacked code."""
        manifest = revision.manifest
        plain = not (manifest.project or manifest.python)
        if plain and not manifest.dependencies:
            return Environment()
        plain = plain and not manifest.runs_program
        key = key_of([*manifest.dependencies, *([] if plain else [revision.package.digest])])
        if (environment := self._intact(key)) is not None:
            return environment
        async with self._libraries.lock(key):
            if (environment := self._intact(key)) is None and plain:
                libraries = Libraries(without_par(manifest.dependencies))
                environment = await self._libraries.ensure(
                    key, libraries, OWN_PYTHON, _ANY_WORKER, progress
                )
            elif environment is None:
                try:
                    environment = await self._for_project(key, revision, package, progress)
                except PackageError as error:
                    raise StartFailed(str(error), "install_failed") from None
            self._ready[key] = environment
        return environment

    def unused(self, in_use: Iterable[tuple[str, Sequence[str]]]) -> list[Path]:
        """Keep the environments of these digests and dependencies, and return what to delete."""
        self._data.make_folders()
        pairs = {(digest, tuple(dependencies)) for digest, dependencies in in_use}
        keys = {key_of(parts) for digest, listed in pairs for parts in (listed, [*listed, digest])}
        self._ready = {key: found for key, found in self._ready.items() if key in keys}
        records = list(filter(None, map(self._records.get, keys)))
        beneath = {record["beneath"] for record in records if "beneath" in record}
        records += filter(None, map(self._records.get, beneath))
        kept = {self._data.resolved.name, *(record["folder"] for record in records)}
        folders = [path for path in self._data.environments.iterdir() if path.name not in kept]
        return [*self._records.unused(keys | beneath), *folders]

    def _intact(self, key: str) -> Environment | None:
        """One that was ready before, unless some of it has been deleted since."""
        found = self._ready.get(key)
        if found is None or found.path is None:
            return found
        keys = (key, (self._records.get(key) or {}).get("beneath", key))
        needed = (Path(found.python.executable), found.runtime or found.path)
        present = all(map(self._records.is_stored, keys)) and all(map(Path.exists, needed))
        whole = all(is_complete(it, found.python.site_packages(it)) for it in found.virtualenvs)
        return found if present and whole else None

    async def _for_project(
        self, key: str, revision: Revision, package: Path, progress: Progress
    ) -> Environment:
        manifest, record = revision.manifest, self._records.get(key)
        if record and (found := await self._assemble(key, record, manifest, None, progress)):
            return found
        stated = revision.package.manifest.dependencies
        overridden = [text for text in manifest.dependencies if text not in stated]
        # A version that has run with its project is never changed to run without it.
        optional = manifest.project_optional and (record is None or "passed_over" in record)
        async with scratch_folder(self._data) as scratch:
            copy = ProjectCopy(self._installer, scratch, manifest, overridden, progress)
            try:
                return await self._with_project(key, copy, package, progress)
            except (PackageError, StartFailed) as error:
                if optional and not copy.is_lock_refusal(error):
                    with contextlib.suppress(StartFailed):  # The first cause is the one to fix.
                        return await self._without_project(key, copy, package, error, progress)
                raise

    async def _with_project(
        self, key: str, copy: ProjectCopy, package: Path, progress: Progress
    ) -> Environment:
        versions = await asyncio.to_thread(copy.open, package)
        python = await self._pythons.find(versions, progress)
        libraries = asdict(await copy.prepare(python))
        record: Record = {"python": versions, "chosen": python.version, "libraries": libraries}
        record["builds"] = copy.built.exists()
        if not python.is_own:  # A worker can't write bytecode.
            await compile_bytecode(self._installer.reaper, package, python.executable)
        found = await self._assemble(key, record, copy.manifest, copy.built, progress)
        assert found is not None
        return found

    async def _without_project(
        self, key: str, copy: ProjectCopy, package: Path, cause: Exception, progress: Progress
    ) -> Environment:
        libraries = asdict(await asyncio.to_thread(copy.listed_only, package))
        record: Record = {"python": "", "chosen": OWN_PYTHON.version, "libraries": libraries}
        record |= {"builds": False, "passed_over": str(cause)}
        found = await self._assemble(key, record, copy.manifest, None, progress)
        assert found is not None
        return found

    async def _assemble(
        self, key: str, record: Record, manifest: Manifest, built: Path | None, progress: Progress
    ) -> Environment | None:
        """The record's environment. None if the project must be read or built again for it."""
        python = await self._pythons.find(record["python"], progress)
        if python.version != record["chosen"]:
            return None
        needs = [] if manifest.runs_program else worker_needs(manifest)
        minor = python.site_packages(Path()).parent.name
        beneath = key_of([json.dumps([record["libraries"], minor, needs])])
        libraries = Libraries(**record["libraries"])
        environment = await self._libraries.ensure(beneath, libraries, python, needs, progress)
        folder = self._data.environments / key_of([key, str(environment.path), python.version])
        if record["builds"] and not is_complete(folder, python.site_packages(folder)):
            if built is None:
                return None
            await self._join(folder, built, environment, manifest)
        await self._records.put(key, {**record, "beneath": beneath, "folder": folder.name})
        if cause := record.get("passed_over"):
            progress(f"{_PASSED_OVER} {cause}")
        return with_built(folder, environment) if record["builds"] else environment

    async def _join(
        self, folder: Path, built: Path, libraries: Environment, manifest: Manifest
    ) -> None:
        python = libraries.python
        await self._installer.create(folder, python)
        if libraries.path is None:
            await self._installer.add_runtime(folder, python)
        await asyncio.to_thread(add_built, folder, built, libraries, manifest)
        mark_complete(folder, python.site_packages(folder))
