"""Tells a worker where another agent is. The link itself says which worker is asking."""

import time
from dataclasses import asdict
from typing import Any

from par_supervisor.agents.fleet import Fleet
from par_supervisor.auth.policy import Policy
from par_supervisor.core.settings import Settings
from par_supervisor.workers.worker import WorkerProcess
from par_wire.link import Handler
from par_wire.tickets import Caller


class Directory:
    def __init__(self, fleet: Fleet, policy: Policy, settings: Settings) -> None:
        self._fleet = fleet
        self._policy = policy
        self._settings = settings

    def handlers(self) -> dict[str, Handler]:
        return {"route": self._route, "check_call": self._check_call}

    async def _check_call(self, worker: WorkerProcess, agent: str, principal: str) -> None:
        own = worker.revision.manifest
        self._policy.check_agent_call(own.name, principal, agent, own.calls)

    async def _route(
        self, worker: WorkerProcess, agent: str, principal: str, slot: int | None
    ) -> dict[str, Any]:
        """Sockets, and the ticket without which the callee refuses the call."""
        await self._check_call(worker, agent, principal)
        callee = self._fleet.get(agent)
        await callee.router.wait_for_worker(slot, time.monotonic() + self._settings.wait_timeout)
        await self._check_call(worker, agent, principal)  # Again, as waking takes time.
        affinity = callee.catalogue.affinity
        return {
            "ticket": callee.tickets.hand_out(Caller(worker.revision.manifest.name, principal)),
            "sockets": callee.router.sockets_for(worker),
            "affinity": affinity and asdict(affinity),
        }
