"""Answers `ctx.install`. Each environment lasts until its worker gives it back, or ends."""

import asyncio
import re
from pathlib import Path
from weakref import WeakKeyDictionary

from par_supervisor.agents.fleet import Fleet
from par_supervisor.core.data_folder import remove_tree
from par_supervisor.environments.on_demand.cache import OnDemandEnvironments, SentProject
from par_supervisor.workers.worker import Worker, installs_folder
from par_wire.errors import AgentError
from par_wire.messages import Install, Uninstall

_NAME = re.compile(r"[0-9a-f]{32}")
_MOST_HELD = 1024
_MOST_AT_ONCE = 8


def answer_installs(fleet: Fleet, environments: OnDemandEnvironments) -> None:
    held: WeakKeyDictionary[Worker, dict[str, asyncio.Task[str]]] = WeakKeyDictionary()
    turns: WeakKeyDictionary[Worker, asyncio.Semaphore] = WeakKeyDictionary()

    async def make(worker: Worker, asked: Install) -> str:
        name, target = worker.revision.manifest.name, _folder(worker, asked.name)
        archive, owner = worker.temp / f"{asked.name}.zip", f"{name} {asked.owner}"
        project = SentProject(archive, asked.project, owner) if asked.project else None
        try:
            async with turns.setdefault(worker, asyncio.Semaphore(_MOST_AT_ONCE)):
                await environments.make(target, asked.dependencies, project)
        except BaseException:
            held[worker].pop(asked.name, None)
            await asyncio.to_thread(remove_tree, target)
            raise
        return str(target)

    async def install(worker: Worker, asked: Install) -> str:
        manifest, own = worker.revision.manifest, held.setdefault(worker, {})
        # A worker that is being replaced loses the right as soon as its successor lacks it.
        newest = fleet.get(manifest.name).governing(worker.revision).manifest
        if not (manifest.installs and newest.installs):
            message = (
                f"{manifest.name} may not install packages. Put `installs: true` in its "
                f"agent.yaml, or run: par-supervisor config set {manifest.name} installs=true"
            )
            raise AgentError("install_unavailable", message, 403)
        if asked.name in own or not _NAME.fullmatch(asked.name):
            raise AgentError("malformed", "An environment needs a new name, of 32 hex digits.")
        if len(own) >= _MOST_HELD:
            message = f"This worker holds {_MOST_HELD:,} environments. Let go of one first."
            raise AgentError("install_failed", message, 429)
        own[asked.name] = asyncio.create_task(make(worker, asked))
        return await own[asked.name]

    async def uninstall(worker: Worker, asked: Uninstall) -> None:
        if making := held.get(worker, {}).pop(asked.name, None):
            making.cancel()
            await asyncio.wait([making])
        if _NAME.fullmatch(asked.name):  # It may be from before a reload.
            await asyncio.to_thread(remove_tree, _folder(worker, asked.name))

    fleet.answer(Install, install)
    fleet.answer(Uninstall, uninstall)


def _folder(worker: Worker, name: str) -> Path:
    return installs_folder(worker.temp) / name
