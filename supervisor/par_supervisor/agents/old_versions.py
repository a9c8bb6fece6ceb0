"""Workers of an agent's earlier packages, for the runs that began on them."""

import asyncio
import contextlib
import math
from collections.abc import AsyncIterator
from dataclasses import replace
from weakref import WeakValueDictionary

from par_supervisor.agents.agent import ManagedAgent
from par_supervisor.agents.fleet import Fleet
from par_supervisor.agents.states import State
from par_supervisor.store.revision import Revision
from par_supervisor.workers.launcher import Launch
from par_supervisor.workers.reasons import Reason
from par_supervisor.workers.worker import Worker
from par_wire.errors import AgentError, unavailable


class CannotStart(AgentError):
    """The earlier package no longer starts, and waiting won't change that."""


class OldVersions:
    """Such a worker is born retired, as if just replaced: it gets no calls, and ends with its runs.

    It has the agent's present config and secrets, and no host or model key that the present
    version lacks, so it holds nothing that was withdrawn.
    """

    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._starting: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    @contextlib.asynccontextmanager
    async def worker(self, agent: ManagedAgent, digest: str) -> AsyncIterator[Worker]:
        with contextlib.ExitStack() as held:
            async with self._starting.setdefault(digest, asyncio.Lock()):
                present, revision = agent.revision, self._revision(agent, digest)
                if worker := _serving(agent, revision):
                    held.enter_context(worker.client.run())
                else:
                    with self._fleet.operations.hold():
                        worker = await self._start(agent, revision)
                    if agent.revision is not present or not _takes_runs(agent):
                        await worker.destroy()
                        raise unavailable(agent.name, "changed while an earlier version started")
                    held.enter_context(worker.client.run())
                    agent.worker_started(worker)
                    agent.retirement.begin(worker, revision.manifest.timeout, Reason.UPGRADE)
            with worker.client.call():
                yield worker

    def _revision(self, agent: ManagedAgent, digest: str) -> Revision:
        try:
            if (package := self._fleet.store.package(digest)) is None:
                raise AgentError("not_found", "Its package is gone.", 404)
            old = Revision.of(replace(agent.record, package=package), agent.revision.secrets)
            return old.within(agent.revision)
        except AgentError as error:
            raise _cannot_start(error) from None

    async def _start(self, agent: ManagedAgent, revision: Revision) -> Worker:
        launcher = agent.shared.launcher
        try:
            if not agent.record.bundled:
                await self._fleet.packages.check_trust(revision.package.digest)
            environment = await launcher.install(revision, agent.log.note)
            launch = Launch(revision, agent.log, agent.tickets.key, earlier=True)
            worker = await launcher.launch(launch, environment)
        except AgentError as error:
            passing = error.status in (503, 507)  # The machine is short of something.
            raise (error if passing else _cannot_start(error)) from None
        version, pid = revision.manifest.version, worker.process.pid
        agent.log.note(f"Started {version} for the runs that began on it: pid {pid}")
        return worker


def _takes_runs(agent: ManagedAgent) -> bool:
    return not agent.removed and agent.state not in (State.STOPPED, State.FAILED)


def _serving(agent: ManagedAgent, revision: Revision) -> Worker | None:
    """A retired worker of that revision that other runs are keeping up."""
    for worker in agent.retirement.workers:
        stays = worker.client.runs and worker.stop_by == math.inf and not worker.exited.done()
        if stays and worker.reason is Reason.UPGRADE and worker.revision == revision:
            return worker
    return None


def _cannot_start(cause: AgentError) -> CannotStart:
    message = (
        "The version on which this run began does not start. To go on with the present version: "
        f"par-supervisor runs resume RUN_ID\n{cause.message}"
    )
    return CannotStart("version_unavailable", message, 409)
