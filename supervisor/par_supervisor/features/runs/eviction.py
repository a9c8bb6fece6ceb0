"""Makes sure that the work of a cancelled or timed-out run really stops."""

import asyncio
import contextlib
import time
from typing import Any

from par_supervisor.agents.agent import ManagedAgent
from par_supervisor.agents.fleet import Fleet
from par_supervisor.core.settings import Settings
from par_supervisor.features.runs.attempt import Attempt
from par_supervisor.workers.reasons import Reason
from par_supervisor.workers.worker import Worker
from par_wire.errors import AgentError

_PING_PATIENCE = 2.0
# For the agents that call a worker directly to hear why it ends, before they see it end.
_NOTICE_TIME = 0.5


async def ensure_stopped(attempt: Attempt, fleet: Fleet, settings: Settings) -> None:
    """Returns once the handler is over, by itself or with its worker."""
    agent, worker = attempt.agent, attempt.worker
    assert worker is not None  # It has begun.
    over = asyncio.create_task(attempt.over.wait())

    async def stopped_within(seconds: float) -> bool:
        either: list[asyncio.Future[Any]] = [over, worker.exited]
        done, _ = await asyncio.wait(either, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
        return bool(done)

    try:
        if await stopped_within(settings.cancel_grace):
            return
        await _replace(agent, worker, fleet, settings.cancel_grace)
        give_up = time.monotonic() + max(settings.drain_timeout, worker.revision.manifest.timeout)
        while not await stopped_within(_PING_PATIENCE):
            # A handler that blocks the worker's loop keeps it from noticing that it has drained.
            if time.monotonic() > give_up or not (
                worker.client.in_flight or await _answers(worker)
            ):
                await _kill(agent, worker)
    finally:
        over.cancel()


async def _replace(agent: ManagedAgent, worker: Worker, fleet: Fleet, grace: float) -> None:
    async with agent.lock:
        if worker not in agent.workers:
            return
        agent.log.note(
            f"A run went on for {grace:g} s after its end; replacing pid {worker.process.pid}"
        )
        try:
            with fleet.operations.hold():
                await agent.roll(agent.record)
        except AgentError:
            await _kill(agent, worker)  # No successor starts; the usual restarts take over.


async def _kill(agent: ManagedAgent, worker: Worker) -> None:
    if worker.condemn(Reason.HANG):
        agent.router.withdraw(worker)
        await worker.process.wait_exit(_NOTICE_TIME)
    await worker.destroy()


async def _answers(worker: Worker) -> bool:
    with contextlib.suppress(TimeoutError, AgentError):
        async with asyncio.timeout(_PING_PATIENCE):
            await worker.control.ping()
        return True
    return False
