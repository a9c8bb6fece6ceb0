"""Deletes the packages and environments that no agent runs, or could roll back to."""

import asyncio
import contextlib
import logging
import sqlite3
from pathlib import Path

from par_supervisor.agents.agent import ManagedAgent
from par_supervisor.agents.fleet import Fleet
from par_supervisor.agents.revision import configured
from par_supervisor.agents.states import State
from par_supervisor.data_folder import DataFolder, remove_tree
from par_supervisor.environments.cache import Environments
from par_supervisor.packages.shelf import PackageShelf
from par_worker.errors import AgentError

_SHORTEST_PAUSE = 1.0
_PAUSE_PER_AGENT = 0.01  # A sweep reads every record, so a larger fleet is swept less often.
log = logging.getLogger("par")


class Collector:
    def __init__(
        self, fleet: Fleet, data: DataFolder, shelf: PackageShelf, environments: Environments
    ) -> None:
        self._fleet = fleet
        self._data = data
        self._shelf = shelf
        self._environments = environments
        self._due = fleet.operations.ended
        self._unfinished = False
        fleet.listeners.append(self._agent_changed)

    async def run(self) -> None:
        while True:
            await self._due.wait()
            await asyncio.sleep(_SHORTEST_PAUSE + _PAUSE_PER_AGENT * len(self._fleet.agents))
            installing = any(a.state is State.INSTALLING for a in self._fleet.agents.values())
            if self._fleet.operations.under_way or installing:
                continue
            self._due.clear()
            self._unfinished = any(
                agent.retirement.workers for agent in self._fleet.agents.values()
            )
            try:
                # Moved aside at once, so that a deploy never finds half a package.
                trash = [path.rename(self._data.scratch_path()) for path in self._unused()]
            except (OSError, sqlite3.Error) as error:
                log.warning("Could not collect old packages: %s", error)
                self._unfinished = True
                continue
            for path in trash:
                await asyncio.to_thread(remove_tree, path)

    def _agent_changed(self, agent: ManagedAgent) -> None:
        """Waking and dozing free nothing. An operation may, and so may an old worker's end."""
        if self._unfinished:
            self._due.set()

    def _unused(self) -> list[Path]:
        store, agents = self._fleet.store, self._fleet.agents.values()
        live = [agent.revision for agent in agents]
        live += [worker.revision for agent in agents for worker in agent.retirement.workers]
        digests = {revision.package.digest for revision in live}
        dependencies = [revision.manifest.dependencies for revision in live]
        for kept in store.kept_packages():
            digests.add(kept.digest)
            if "dependencies" not in kept.overrides:
                dependencies.append(kept.dependencies)
            elif package := store.package(kept.digest):
                with contextlib.suppress(AgentError):
                    dependencies.append(configured(package.manifest, kept.overrides).dependencies)
        environments = self._environments.unused(dependencies)
        # uv's downloads are hard-linked into environments, and would keep old ones on disk.
        downloads = [self._data.cache] if environments and self._data.cache.exists() else []
        return [*self._shelf.unused(digests), *environments, *downloads]
