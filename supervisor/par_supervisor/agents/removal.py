"""Ends an agent, and deletes what is kept for it. The fleet calls this with its lock held."""

import asyncio
import contextlib

from par_supervisor.agents.agent import ManagedAgent
from par_supervisor.core.data_folder import DataFolder, remove_tree
from par_supervisor.store.writer import StorageFailed
from par_supervisor.workers.reasons import Reason


async def remove(agent: ManagedAgent, data: DataFolder, *, purge: bool) -> None:
    """With `purge`, its workspace goes too."""
    name, shared = agent.name, agent.shared
    # On a full disk, this can be stored only once the agent's files are gone.
    with contextlib.suppress(StorageFailed):
        await shared.store.delete(name)
    agent.removed = True
    await agent.stop(shared.settings.drain_timeout, Reason.REMOVAL)
    agent.log.delete()
    await shared.launcher.templates.forget(name)
    if purge:
        workspace = data.workspaces / name
        with contextlib.suppress(OSError):  # Moved aside, so that half of it never stays.
            workspace = workspace.rename(data.scratch_path())
        await asyncio.to_thread(remove_tree, workspace)
    try:
        await shared.store.delete(name)
    except StorageFailed:
        agent.removed = False
        raise
