"""Tells a worker what the agents in its `calls` export, for `ctx.tools`. None of them is woken."""

import contextlib

from par_supervisor.api.dependencies import Services
from par_supervisor.workers.worker import Worker
from par_wire.errors import AgentError
from par_wire.messages import DescribeCallees, ExportFacts
from par_wire.tickets import own_principal


async def describe_callees(
    services: Services, worker: Worker, _: DescribeCallees
) -> dict[str, list[ExportFacts]]:
    own, policy = worker.revision.manifest, services.access.policy
    callees = {}
    for agent in services.fleet.by_name():
        with contextlib.suppress(AgentError):
            policy.check_agent_call(own.name, own_principal(own.name), agent.name, own.calls)
            callees[agent.name] = [ExportFacts(**it) for it in agent.catalogue.reported.values()]
    return callees
