"""A direct call to a durable export. It becomes a run, and followed until it ends or waits."""

import asyncio
import contextlib
from collections.abc import Callable
from contextlib import aclosing
from dataclasses import dataclass

from par_supervisor.agents.agent import ManagedAgent
from par_supervisor.agents.states import State
from par_supervisor.api.dependencies import Services
from par_supervisor.bodies.json_text import check
from par_supervisor.bodies.offload import offload
from par_supervisor.features.runs.idempotency import Claim
from par_supervisor.features.runs.model import CALL, RESUMABLE, Halt, Run, RunState, Submission
from par_supervisor.features.runs.service import Runs
from par_supervisor.gateway.calls import ExportCall, OnItem, RunUnfinished
from par_supervisor.gateway.recent import RECENT_CALLS
from par_supervisor.workers.worker import Worker
from par_wire.errors import AgentError, result_too_large, streaming_export
from par_wire.messages import RunCall, RunFollow, RunProgress

_LARGEST_FOR_AGENTS = 4 * 2**20  # Of a result, which crosses the link as escaped text.


@dataclass(frozen=True, kw_only=True)
class WatchedCall(ExportCall):
    """If this call becomes a run, `on_run` is given its id."""

    on_run: Callable[[str], None]


class DirectCalls:
    def __init__(self, services: Services, runs: Runs) -> None:
        self._services = services
        self._runs = runs

    async def for_client(self, call: ExportCall, on_item: OnItem | None) -> bytes | None:
        """As `call_export`. The run goes on if the client leaves."""
        agent, parent = call.agent, call.traceparent
        streaming = agent.catalogue.is_streaming(call.export)
        if streaming and on_item is None:
            raise streaming_export(call.export)
        parent = parent.decode("latin-1") if isinstance(parent, bytes) else parent
        new = Submission(
            agent.name, call.export, call.body or b"{}", call.principal, CALL, traceparent=parent
        )
        run, after = await self._start(agent, new, call.idempotency_key), 0
        RECENT_CALLS.note_run(call.request_id, agent.name, run.id)
        if isinstance(call, WatchedCall):
            call.on_run(run.id)
        patience = min(agent.revision.manifest.timeout, call.timeout or float("inf"))
        while after >= 0:
            items, after = await self._next_items(run.id, after, patience)
            for item in items:
                if on_item is not None:
                    await on_item(item)
        if streaming:
            return None
        await call.lease.cover(len(call.body) + self._runs.size_of(run.id, "output"))
        return await self._runs.load(run.id, "output")

    async def for_agent(self, worker: Worker, asked: RunCall) -> str:
        """The callee's worker has checked the caller's ticket."""
        agent = self._services.fleet.get(worker.revision.manifest.name)
        self._services.access.policy.check_acting(agent.name, asked.principal)
        new = Submission(
            *(agent.name, asked.export, asked.input, asked.principal, CALL),
            caller=asked.caller,
            depth=asked.depth,
            traceparent=asked.traceparent,
            request_id=asked.request_id,
        )
        run = await self._start(agent, new, asked.idempotency_key)
        RECENT_CALLS.note_run(asked.request_id, agent.name, run.id)
        if run.state in RESUMABLE:  # The caller is taking its failed step again.
            await self._runs.resume(run.id)
        return run.id

    async def follow(self, worker: Worker, asked: RunFollow) -> RunProgress:
        manifest = worker.revision.manifest
        if self._runs.get(asked.run).agent != manifest.name:
            raise AgentError("forbidden", "That run is another agent's.", 403)
        items, after = await self._next_items(asked.run, asked.after, manifest.timeout)
        if after >= 0:
            return RunProgress([item.decode() for item in items], after, None)
        if self._runs.size_of(asked.run, "output") > _LARGEST_FOR_AGENTS:
            raise result_too_large(_LARGEST_FOR_AGENTS)
        return RunProgress([], after, (await self._runs.load(asked.run, "output")).decode())

    async def _start(self, agent: ManagedAgent, new: Submission, key: str | None) -> Run:
        if agent.state in (State.STOPPED, State.FAILED):
            agent.demand()  # It raises, as for any direct call.
        try:
            await offload(check, new.input)
        except ValueError as error:
            message = f"The body is not valid JSON: {error}. Send one JSON object."
            raise AgentError("malformed_json", message) from None
        claim = await Claim.of(new.principal, key, [new.agent, new.export, False, {}], new.input)
        return (await self._runs.submit_together([new], claim))[0]

    async def _next_items(
        self, run_id: str, after: int, patience: float
    ) -> tuple[list[bytes], int]:
        """The next items and the last event's id, or -1 once the run has succeeded.

        Raises its error if it fails, and RunUnfinished if it waits or is silent for `patience`.
        """
        with contextlib.suppress(TimeoutError):
            async with (
                asyncio.timeout(patience),
                aclosing(self._runs.follow(run_id, after, Halt.WAIT)) as batches,
            ):
                if batch := await anext(batches, None):
                    return [event.data for event in batch if event.kind == "item"], batch[-1].id
        run = self._runs.get(run_id)
        if run.state is RunState.SUCCEEDED:
            return [], -1
        if not run.state.ended:
            raise RunUnfinished(run.id, run.state, run.model_dump(mode="json", by_alias=True))
        if run.error is None:
            raise AgentError("cancelled", f"The run {run.id} was cancelled.", 409)
        code, message, status, details = run.error.model_dump().values()
        raise AgentError(code, message.replace("RUN_ID", run.id), status, details)
