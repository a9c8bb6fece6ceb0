"""Makes the environment for a set of libraries. Sets that resolve alike share one folder."""

import asyncio
import os
import sys
from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import cache
from pathlib import Path
from weakref import WeakValueDictionary

from par_supervisor.environments import runtime_libraries
from par_supervisor.environments.environment import Environment, Libraries, key_of
from par_supervisor.environments.folders import is_complete, mark_complete
from par_supervisor.environments.installer import RUNTIME_FOLDER, Installer
from par_supervisor.environments.python import Python
from par_supervisor.environments.records import Record, Records
from par_supervisor.environments.resolver import Resolver, summary
from par_supervisor.environments.uv import Progress
from par_wire.needs import installed

_CONCURRENT_INSTALLS = 4


class LibraryEnvironments:
    def __init__(self, installer: Installer, records: Records, folders: Path) -> None:
        self._folders = folders
        self._installer = installer
        self._records = records
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._installs = asyncio.Semaphore(_CONCURRENT_INSTALLS)

    def lock(self, name: str) -> asyncio.Lock:
        return self._locks.setdefault(name, asyncio.Lock())

    async def ensure(
        self,
        key: str,
        libraries: Libraries,
        python: Python,
        needs: Sequence[str],
        progress: Progress,
        preferred: Sequence[str] = (),
    ) -> Environment:
        """`needs` are those of the worker that will use it, or none if only a program will.

        The `preferred` pins are kept wherever they fit.
        """
        async with self.lock(f"record {key}"):
            runtime = await asyncio.to_thread(_runtime_key, python, bool(needs))
            record = self._records.get(key)
            if record is None or record["runtime"] != runtime:
                shares_runtime = needs and python.is_own
                if shares_runtime and await asyncio.to_thread(_runtime_suffices, libraries):
                    return Environment()
                earlier = record["pins"] if record else preferred
                uv, data = self._installer.uv, self._installer.data
                found = await Resolver(uv, data, python, earlier, progress).resolve(
                    libraries, needs
                )
                folder_name = key_of([runtime, *found.install])
                record = {"runtime": runtime, **asdict(found), "folder": folder_name}
            await self._records.put(key, record)
        folder = self._folders / record["folder"]
        async with self.lock(folder.name):
            if not is_complete(folder, python.site_packages(folder)):
                await self._install(record, folder, python, bool(needs), progress)
        own_runtime = folder / RUNTIME_FOLDER if needs and not python.is_own else None
        environment = Environment(None, python, record["own_versions"], runtime=own_runtime)
        return located(environment, folder)

    async def _install(
        self, record: Record, folder: Path, python: Python, for_worker: bool, progress: Progress
    ) -> None:
        # The first release's records have no `install`.
        pins = record.get("install", runtime_libraries.additions(record["pins"]))
        progress(f"Installing {summary(pins) or f'Python {python.version}'}")
        async with self._installs:
            await self._installer.install(pins, folder, python, progress)
            if for_worker:
                await self._installer.add_runtime(folder, python)
            mark_complete(folder, python.site_packages(folder))


def located(environment: Environment, folder: Path) -> Environment:
    names = os.listdir(environment.python.site_packages(folder))
    modules = frozenset(name.partition(".")[0] for name in names)
    return replace(environment, path=folder, modules=modules)


def _runtime_suffices(libraries: Libraries) -> bool:
    plain = libraries == Libraries(libraries.wanted)
    return plain and installed(libraries.wanted) is not None


@cache
def _runtime_key(python: Python, for_worker: bool) -> str:
    """A hash of Python and PAR's libraries. When it changes, environments are made again."""
    parts = [] if for_worker and python.is_own else [python.executable, python.version]
    if for_worker:
        versions = runtime_libraries.installed_versions()
        parts += [sys.version, sys.prefix, *(f"{name}=={versions[name]}" for name in versions)]
    return key_of(parts)
