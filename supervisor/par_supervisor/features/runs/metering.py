"""Answers a worker's requests to the token ledger."""

from typing import Any

from par_supervisor.agents.fleet import Fleet
from par_supervisor.store.writer import Writer
from par_supervisor.workers.worker import Worker
from par_wire.ledger import UsageLedger
from par_wire.messages import Usage


async def record_usage(fleet: Fleet, writer: Writer, worker: Worker, asked: Usage) -> Any:
    """By the agent's budget as it is now, which an old worker's own manifest may exceed."""
    name = worker.revision.manifest.name
    budget = fleet.get(name).newest_revision.manifest.budget
    return await writer.write(lambda db: UsageLedger(db).handle(name, budget, asked.request))
