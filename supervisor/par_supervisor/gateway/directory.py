"""Tells a worker where another agent is. The link itself says which worker is asking."""

import time

from par_supervisor.agents.fleet import Fleet
from par_supervisor.auth.policy import Policy
from par_supervisor.core.settings import Settings
from par_supervisor.workers.worker import Worker
from par_wire.messages import CheckCall, Destination, Route
from par_wire.tickets import Caller


class Directory:
    def __init__(self, fleet: Fleet, policy: Policy, settings: Settings) -> None:
        self._fleet = fleet
        self._policy = policy
        self._settings = settings

    async def check_call(self, worker: Worker, asked: CheckCall | Route) -> None:
        own = worker.revision.manifest
        self._policy.check_agent_call(own.name, asked.principal, asked.agent, own.calls)

    async def route(self, worker: Worker, asked: Route) -> Destination:
        await self.check_call(worker, asked)
        callee = self._fleet.get(asked.agent)
        deadline = time.monotonic() + self._settings.wait_timeout
        await callee.router.wait_for_worker(asked.slot, deadline)
        await self.check_call(worker, asked)  # Again, as waking takes time.
        ticket = callee.tickets.hand_out(Caller(worker.revision.manifest.name, asked.principal))
        return Destination(ticket, callee.router.sockets_for(worker), callee.catalogue.affinity)
