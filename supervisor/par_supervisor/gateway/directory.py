"""Tells a worker where another agent is. The link itself says which worker is asking."""

import time

from par_supervisor.agents.fleet import Fleet
from par_supervisor.auth.policy import Policy
from par_supervisor.workers.worker import Worker
from par_wire.messages import CheckCall, Destination, Route
from par_wire.tickets import Caller


def answer_lookups(fleet: Fleet, policy: Policy) -> None:
    async def check_call(worker: Worker, asked: CheckCall | Route) -> None:
        own = worker.revision.manifest
        policy.check_agent_call(own.name, asked.principal, asked.agent, own.calls)

    async def route(worker: Worker, asked: Route) -> Destination:
        await check_call(worker, asked)
        callee = fleet.get(asked.agent)
        deadline = time.monotonic() + fleet.settings.wait_timeout
        await callee.router.wait_for_worker(asked.slot, deadline, asked.canary)
        await check_call(worker, asked)  # Again, as waking takes time.
        ticket = callee.tickets.hand_out(Caller(worker.revision.manifest.name, asked.principal))
        router = callee.router
        main, canary = router.sockets_for(worker), router.sockets_for(worker, canary=True)
        return Destination(ticket, main, callee.catalogue.affinity, canary, router.percent)

    fleet.answer(CheckCall, check_call)
    if fleet.settings.pod is None:  # In a pod, other agents are found through the cluster.
        fleet.answer(Route, route)
