"""Counts what one call or run spends through `ctx.model`, and has its budgets applied."""

import asyncio
import logging
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

from par_wire.counters import status_after
from par_wire.errors import AgentError
from par_wire.headers import TIMEOUT
from par_wire.models.budgets import Account
from par_wire.models.endpoints import Endpoint
from par_wire.models.failures import Failure
from par_wire.models.ledger import Reservation
from par_wire.models.messages import (
    LONGEST_NAME,
    LONGEST_WAIT,
    Ask,
    Hold,
    Origin,
    Outcome,
    Settle,
    Spent,
)
from par_worker.model.draft import Draft, estimate_prompt
from par_worker.model.standalone import WorkspaceLedger
from par_worker.model.types import Request, Usage

if TYPE_CHECKING:
    from par_worker import Context

logger = logging.getLogger("par_worker.model")


class Meter:
    def __init__(self, ctx: "Context") -> None:
        self.usage = Usage(**ctx.run.earlier_usage) if ctx.run else Usage()
        self._ctx = ctx
        self._account = Account()  # With no supervisor to keep it.

    @cached_property
    def origin(self) -> Origin:
        ctx, call = self._ctx, os.urandom(8).hex()
        request_id = ctx.run.id if ctx.run else ctx.request_id
        is_run, by_agent = ctx.run is not None, ctx.caller.agent is not None
        return Origin(call, request_id, ctx.caller.principal, is_run, by_agent, ctx.traceparent)

    @asynccontextmanager
    async def attempt(
        self, request: Request, endpoint: Endpoint, draft: Draft
    ) -> AsyncIterator[Request]:
        """Gives the request as it may be sent, and afterwards charges what `draft` has by then."""
        hold = self._hold_for(request, endpoint)
        reservation = Reservation(self._ctx.agent.name, self._account, hold.ask)
        status, error, may_have_run = 200, None, False
        try:
            if endpoint.gateway:  # It holds and settles for all that passes through it.
                request = replace(request, headers={**request.headers, **self._headers(endpoint)})
            else:
                request = replace(request, max_tokens=await self._hold(hold, reservation))
            may_have_run = True
            yield request
        except Failure as failure:
            status, error, may_have_run = (
                failure.shown_status,
                failure.message,
                failure.may_have_run,
            )
            raise
        except BaseException as ending:
            status = status_after(ending)
            may_have_run &= not (endpoint.gateway and isinstance(ending, AgentError))
            raise
        finally:
            usage = draft.usage(request, endpoint) if may_have_run else Usage()
            self.usage += usage
            if not endpoint.gateway:
                cached, counted = draft.counts.cached_tokens, draft.counts.output_tokens
                spent = Spent(usage.input_tokens, usage.output_tokens, cached, usage.cost)
                outcome = Outcome(
                    status, spent, may_have_run and not counted, error and error[:1000]
                )
                # Shielded, so that a caller who leaves is still charged.
                settling = self._settle(Settle(hold.id, outcome), reservation)
                await asyncio.shield(self._ctx.runtime.start_task(settling))

    def _hold_for(self, request: Request, endpoint: Endpoint) -> Hold:
        remaining = self._ctx.remaining
        ask = Ask(
            endpoint.model[:LONGEST_NAME],
            0 if endpoint.gateway else estimate_prompt(request),
            request.max_tokens,
            price=endpoint.price.highest() if endpoint.price else None,
            patience=LONGEST_WAIT if remaining is None else min(LONGEST_WAIT, remaining / 2),
        )
        return Hold(os.urandom(8).hex(), self.origin.key(""), endpoint.url, "chat", ask)

    def _headers(self, endpoint: Endpoint) -> dict[str, str]:
        headers = endpoint.credential(self.origin.key(endpoint.key))
        if (remaining := self._ctx.remaining) is not None:
            headers[TIMEOUT] = f"{remaining:.3f}"
        return headers

    async def _hold(self, hold: Hold, reservation: Reservation) -> int | None:
        runtime = self._ctx.runtime
        if runtime.link:
            return await runtime.link.ask(hold)
        return await WorkspaceLedger.of(runtime).hold(reservation)

    async def _settle(self, settle: Settle, reservation: Reservation) -> None:
        runtime, spent = self._ctx.runtime, settle.outcome.spent
        try:
            if runtime.link:
                await runtime.link.ask(settle)
            else:
                await WorkspaceLedger.of(runtime).settle(reservation, spent)
        except AgentError as error:  # Keep the reply, which is paid for.
            logger.warning("Could not record %d tokens: %s", spent.tokens, error)
