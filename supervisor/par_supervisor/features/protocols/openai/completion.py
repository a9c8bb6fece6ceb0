"""One call to a chat export, which lasts as long as its client stays."""

import asyncio
import contextlib

from par_supervisor.api.dependencies import Services
from par_supervisor.core.meters import METERS
from par_supervisor.features.protocols.openai.reply import Reply
from par_supervisor.features.runs.service import Runs
from par_supervisor.gateway.calls import ExportCall, call_export
from par_wire.errors import AgentError
from par_wire.http.connection import ON_DISCONNECT
from par_wire.http.exchange import Exchange


class Completion:
    def __init__(self, services: Services, runs: Runs, exchange: Exchange, reply: Reply) -> None:
        self._services = services
        self._runs = runs
        self._exchange = exchange
        self._reply = reply
        self._run_id: str | None = None
        self._during_call = contextlib.ExitStack()

    async def carry_out(self, call: ExportCall) -> None:
        # A run can't be cancelled before its id is known, so that waits for `note_run`.
        if call.export not in call.agent.catalogue.durable:
            self._watch(call.principal, call.request_id)
        try:
            with self._during_call:
                self._during_call.callback(asyncio.create_task(self._reply.keep_alive()).cancel)
                result = await call_export(self._services.access, call, self._reply.add)
        except asyncio.CancelledError:
            if call.idempotency_key is None:  # With one, the client can come back for the run.
                await self._cancel_run_if_client_left()
            raise
        if result is not None:
            await self._reply.add(result)
        await self._reply.finish()

    def note_run(self, principal: str, run_id: str) -> None:
        self._run_id = run_id
        self._watch(principal, run_id)  # It is the request id of the calls beneath the run.

    def _watch(self, principal: str, request_id: str) -> None:
        """Count the request's tokens from now on, and cancel it if its client leaves."""
        counting = METERS.counting(self._reply.meter, principal, request_id)
        self._during_call.enter_context(counting)
        self._exchange.scope[ON_DISCONNECT] = self._exchange.task.cancel
        if self._exchange.disconnected:
            self._exchange.task.cancel()

    async def _cancel_run_if_client_left(self) -> None:
        """A shutdown also ends the connection, but leaves the run to resume."""
        if self._run_id and self._exchange.disconnected and self._services.ready.is_set():
            with contextlib.suppress(AgentError):  # It has just ended.
                await self._runs.cancel(self._run_id)
