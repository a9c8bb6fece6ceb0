"""Finds or makes the environment for a list of requirements.

`resolved/KEY.json` holds what a list resolved to, so a restart or a rollback needs no network.
Lists that resolve to the same additions share one folder.
"""

import asyncio
import hashlib
import json
import os
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from par_supervisor.core.data_folder import DataFolder, remove_tree, write_private
from par_supervisor.environments import runtime_libraries
from par_supervisor.environments.installer import Installer, Progress, pinned_name
from par_worker.sandbox.paths import site_packages

FORMAT = 1
_COMPLETE = "par-complete"
_CONCURRENT_INSTALLS = 4


@dataclass(frozen=True)
class Environment:
    path: Path | None = None  # None where the runtime's own libraries suffice.
    own_versions: bool = False
    modules: frozenset[str] = frozenset()


class Environments:
    def __init__(self, data: DataFolder, installer: Installer) -> None:
        self._data = data
        self._installer = installer
        self._ready: dict[str, Environment] = {}
        # Those that this run has used, in case their files are deleted.
        self._records: dict[str, dict[str, Any]] = {}
        self._locks: dict[str, asyncio.Lock] = {}
        self._installs = asyncio.Semaphore(_CONCURRENT_INSTALLS)

    async def ensure(self, dependencies: Sequence[str], progress: Progress) -> Environment:
        if not dependencies:
            return Environment()
        key = _key(dependencies)
        if (environment := self._intact(key)) is None:
            async with self._locks.setdefault(key, asyncio.Lock()):
                environment = self._intact(key) or await self._prepare(key, dependencies, progress)
                self._ready[key] = environment
        return environment

    def unused(self, in_use: Iterable[Sequence[str]]) -> list[Path]:
        """Forget every environment but those of these lists, and return what to delete."""
        self._data.make_folders()
        keys = {_key(dependencies) for dependencies in set(map(tuple, in_use))}
        self._ready = {key: found for key, found in self._ready.items() if key in keys}
        self._records = {key: record for key, record in self._records.items() if key in keys}
        self._locks = {key: lock for key, lock in self._locks.items() if lock.locked()}
        records = [file for file in self._data.resolved.iterdir() if file.stem not in keys]
        kept = {record["folder"] for key in keys if (record := self._record(key))}
        kept.add(self._data.resolved.name)
        return [*records, *(p for p in self._data.environments.iterdir() if p.name not in kept)]

    def _intact(self, key: str) -> Environment | None:
        """One that was ready before, unless some of it has been deleted since."""
        found = self._ready.get(key)
        if found and found.path and not (_is_complete(found.path) and self._file(key).exists()):
            return None
        return found

    async def _prepare(
        self, key: str, dependencies: Sequence[str], progress: Progress
    ) -> Environment:
        requirements = runtime_libraries.without_par(dependencies)
        runtime = await asyncio.to_thread(_runtime_key)
        record = self._record(key)
        if record is None or record["runtime"] != runtime:
            met = await asyncio.to_thread(runtime_libraries.satisfied_by_runtime, requirements)
            if met is not None:
                return Environment()
            progress(f"Resolving {', '.join(requirements)}")
            record = await self._resolve(requirements, record["pins"] if record else [])
        if record != self._stored_record(key):
            await asyncio.to_thread(write_private, self._file(key), json.dumps(record))
        self._records[key] = record
        folder = self._data.environments / record["folder"]
        async with self._locks.setdefault(folder.name, asyncio.Lock()):
            if not _is_complete(folder):
                await self._install(_additions(record["pins"]), folder, progress)
        modules = frozenset(name.partition(".")[0] for name in os.listdir(site_packages(folder)))
        return Environment(folder, record["own_versions"], modules)

    async def _resolve(self, requirements: list[str], earlier: list[str]) -> dict[str, Any]:
        scratch = self._data.scratch_path()
        scratch.mkdir()
        try:
            pins, own_versions = await self._installer.resolve(requirements, earlier, scratch)
        finally:
            remove_tree(scratch)
        return {
            "format": FORMAT,
            "runtime": _runtime_key(),
            "pins": pins,
            "own_versions": own_versions,
            "folder": _key([_runtime_key(), *_additions(pins)]),
        }

    async def _install(self, pins: list[str], folder: Path, progress: Progress) -> None:
        progress(f"Installing {', '.join(pins)}")
        async with self._installs:
            await asyncio.to_thread(remove_tree, folder)
            await self._installer.install(pins, folder, progress)
            names = os.listdir(bytes(site_packages(folder)))
            listed = [name for name in names if name != b"__pycache__"]
            (folder / _COMPLETE).write_bytes(b"\0".join([bytes(folder), *listed]))

    def _file(self, key: str) -> Path:
        return self._data.resolved / f"{key}.json"

    def _record(self, key: str) -> dict[str, Any] | None:
        return self._records.get(key) or self._stored_record(key)

    def _stored_record(self, key: str) -> dict[str, Any] | None:
        try:
            record: dict[str, Any] = json.loads(self._file(key).read_text())
        except (FileNotFoundError, ValueError):
            return None
        return record if record.get("format") == FORMAT else None


def _is_complete(folder: Path) -> bool:
    """Its marker holds its path, then the names that were installed in its site-packages.

    A virtual environment's scripts hold its path, so a moved one must be made again.
    """
    try:
        path, *installed = (folder / _COMPLETE).read_bytes().split(b"\0")
        present = set(os.listdir(bytes(site_packages(folder))))
    except FileNotFoundError:
        return False
    return path == bytes(folder) and present.issuperset(installed)


def _key(parts: Iterable[str]) -> str:
    return hashlib.sha256("\n".join(sorted(parts)).encode()).hexdigest()[:16]


@cache
def _runtime_key() -> str:
    """A hash of Python and PAR's libraries. When it changes, environments are made again."""
    versions = runtime_libraries.installed_versions()
    return _key([sys.version, sys.prefix, *(f"{name}=={versions[name]}" for name in versions)])


def _additions(pins: list[str]) -> list[str]:
    installed = runtime_libraries.installed_versions()
    return [pin for pin in pins if pin.partition("==")[2] != installed.get(pinned_name(pin))]
