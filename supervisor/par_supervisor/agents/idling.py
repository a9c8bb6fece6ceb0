"""Decides when an agent has gone without calls for long enough to be stopped."""

import asyncio
import contextlib

from par_supervisor.agents.generation import Generation
from par_supervisor.agents.retirement import Retirement
from par_supervisor.agents.router import Router
from par_wire.errors import AgentError


async def wait_until_idle(
    generation: Generation, router: Router, retirement: Retirement, timeout: float
) -> None:
    """The workers are asked, since calls from other agents don't pass through the supervisor."""
    idle_for = 0.0
    while idle_for < timeout:
        await asyncio.sleep(timeout - idle_for)
        idle_for, asked = 0.0, generation.workers
        with contextlib.suppress(AgentError):
            replies = [await worker.control.ping() for worker in asked]
            on_old_workers = sum(len(worker.client.calls) for worker in retirement.workers)
            if router.in_flight == on_old_workers and asked == generation.slots:
                idle_for = max(0.0, min(reply.idle_for for reply in replies))
