"""Deletes the packages and environments that no agent runs, or could roll back to."""

import asyncio
import contextlib
import logging
import os
import sqlite3
import time
from pathlib import Path

from par_supervisor.agents.agent import ManagedAgent
from par_supervisor.agents.fleet import Fleet
from par_supervisor.agents.states import State
from par_supervisor.core.data_folder import remove_tree
from par_supervisor.core.errors import storage_failure
from par_supervisor.environments.cache import Environments
from par_supervisor.store.monitor import StoreMonitor
from par_supervisor.store.revision import configured
from par_wire.errors import AgentError

_SHORTEST_PAUSE = 1.0
_PAUSE_PER_AGENT = 0.01  # A sweep reads every record, so a larger fleet is swept less often.
_REST_PER_CHECK = 20  # So checking a large database takes at most a twentieth of a core.
log = logging.getLogger("par")


class Collector:
    def __init__(self, fleet: Fleet, environments: Environments, monitor: StoreMonitor) -> None:
        self._fleet = fleet
        self._data = fleet.data
        self._environments = environments
        self._monitor = monitor
        self._rest = 0.0
        self._due = fleet.operations.ended
        self._unfinished = False
        fleet.listeners.append(self._agent_changed)

    async def run(self) -> None:
        agents = self._fleet.agents
        while True:
            await self._due.wait()
            pause = _SHORTEST_PAUSE + _PAUSE_PER_AGENT * len(agents)
            await asyncio.sleep(max(pause, self._rest))
            if self._is_busy():
                continue
            self._due.clear()
            self._unfinished = any(agent.retirement.workers for agent in agents.values())
            try:
                await self._collect()
            except (OSError, sqlite3.Error) as error:
                log.warning("Could not collect old packages: %s", storage_failure(error).message)
                self._unfinished = True

    async def _collect(self) -> None:
        """The database says what is unused, so it is checked in full before anything goes."""
        self._rest = 0.0
        if not self._unused():
            return
        began = time.monotonic()
        if not await self._monitor.database_is_sound():
            return
        self._rest = _REST_PER_CHECK * (time.monotonic() - began)
        if self._is_busy():
            self._due.set()
            return
        # Listed again, as the check took time. Moved aside at once, so that a deploy never finds
        # half a package.
        trash = [path.rename(self._data.scratch_path()) for path in self._unused()]
        for path in trash:
            await asyncio.to_thread(remove_tree if path.is_dir() else os.unlink, path)

    def _is_busy(self) -> bool:
        installing = any(agent.state is State.INSTALLING for agent in self._fleet.agents.values())
        return self._fleet.operations.under_way or installing

    def _agent_changed(self, agent: ManagedAgent) -> None:
        """Sweep again if the last sweep failed, or spared what a retiring worker was using."""
        if self._unfinished:
            self._due.set()

    def _unused(self) -> list[Path]:
        store, agents = self._fleet.store, self._fleet.agents.values()
        live = [revision for agent in agents for revision in agent.versions.all]
        live += [worker.revision for agent in agents for worker in agent.retirement.workers]
        digests = {revision.package.digest for revision in live}
        needed = [(revision.package.digest, revision.manifest.dependencies) for revision in live]
        for kept in store.kept_packages():
            digests.add(kept.digest)
            if "dependencies" not in kept.overrides:
                needed.append((kept.digest, kept.dependencies))
            elif package := store.package(kept.digest):
                with contextlib.suppress(AgentError):
                    manifest = configured(package.manifest, kept.overrides)
                    needed.append((kept.digest, manifest.dependencies))
        # After a reload to other libraries, an old worker's environment is not its revision's.
        in_use = [worker.spec for worker in self._fleet.shared.launcher.workers.values()]
        environments = self._environments.unused(needed)
        read = {path for spec in in_use if spec.virtualenv for path in spec.readable}
        if not read.isdisjoint(map(str, environments)):
            environments, self._unfinished = [], True  # It may lie on top of any other.
        # uv's downloads are hard-linked into environments, and would keep old ones on disk.
        stale = any(path.is_dir() for path in environments) and self._data.cache.exists()
        downloads = [self._data.cache] if stale else []
        return [*self._fleet.packages.unused(digests), *environments, *downloads]
