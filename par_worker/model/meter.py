"""Counts one run's tokens, and keeps them within the run's and the day's budget."""

import asyncio
import logging
import sqlite3
import time
from contextlib import closing
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from par_wire import messages
from par_wire.errors import AgentError
from par_wire.ledger import SCHEMA, UsageLedger, allowance
from par_worker.model.types import Usage

if TYPE_CHECKING:
    from par_worker import Context

logger = logging.getLogger("par_worker.model")

_LONGEST_WAIT = 30.0
_POLL_INTERVAL = 0.1
_STANDALONE_FILE = ".par-usage.db"
_STANDALONE_FORMAT = 1


class Meter:
    def __init__(self, ctx: "Context") -> None:
        self.usage = Usage(**ctx.run.earlier_usage) if ctx.run else Usage()
        self._ctx = ctx
        self._budget = ctx.runtime.manifest.budget
        self._holds: dict[str, int] = {}
        self.is_limited = (self._budget.tokens_per_run, self._budget.tokens_per_day) != (None, None)

    async def hold(self, hold_id: str, prompt: int, max_tokens: int) -> int:
        """Sets tokens aside, and returns how many the reply may have. Always `settle` afterwards.

        Requests in flight seldom use all they hold, so one that is short only because of them
        waits a while rather than have its reply cut off.
        """
        least, most = prompt + 1, prompt + max_tokens
        remaining = self._ctx.remaining
        max_wait = _LONGEST_WAIT if remaining is None else min(_LONGEST_WAIT, remaining / 2)
        give_up_at = time.monotonic() + max_wait
        while True:
            name, answer = await self._try_hold(hold_id, least, most)
            granted, left = answer["granted"], answer["left"]
            waited_enough = time.monotonic() >= give_up_at
            if granted and (granted == min(most, left) or waited_enough):
                return granted - prompt
            if left < least or waited_enough:
                raise self._exceeded(name, left, least)
            self._holds.pop(hold_id, None)
            if granted:
                await self._record(hold_id, Usage())
            await asyncio.sleep(_POLL_INTERVAL)

    async def settle(self, hold_id: str, usage: Usage) -> None:
        self.usage += usage
        self._holds.pop(hold_id, None)
        if usage.total_tokens or self._budget.tokens_per_day is not None:
            # Shielded, so that a caller who leaves is still charged.
            await asyncio.shield(self._ctx.runtime.start_task(self._record(hold_id, usage)))

    async def _try_hold(self, hold_id: str, least: int, most: int) -> tuple[str, dict[str, int]]:
        """Asks the run's budget, then the day's. Returns the last one's name and their answer."""
        name, answer = "tokens_per_run", {"granted": most, "left": most}
        if (limit := self._budget.tokens_per_run) is not None:
            held = sum(self._holds.values())
            answer = allowance(limit, self.usage.total_tokens, held, least, most)
            self._holds[hold_id] = answer["granted"]
        if self._budget.tokens_per_day is None or not answer["granted"]:
            return name, answer
        day = await self._ask_ledger(action="hold", id=hold_id, least=least, most=answer["granted"])
        self._holds[hold_id] = day["granted"]
        return "tokens_per_day", {**day, "left": min(day["left"], answer["left"])}

    async def _record(self, hold_id: str, usage: Usage) -> None:
        try:
            await self._ask_ledger(action="settle", id=hold_id, **asdict(usage))
            if self._ctx.run and usage.total_tokens:
                await self._ctx.run.report_usage(asdict(self.usage))
        except (AgentError, OSError, sqlite3.Error) as error:
            # Keep the reply, which is paid for. The unsettled hold still counts against the day.
            logger.warning("Could not record %d tokens: %s", usage.total_tokens, error)

    async def _ask_ledger(self, **params: Any) -> Any:
        if link := self._ctx.runtime.link:
            return await link.ask(messages.Usage(params))
        return await asyncio.to_thread(self._ask_workspace_ledger, params)

    def _ask_workspace_ledger(self, params: dict[str, Any]) -> Any:
        path = self._ctx.workspace / _STANDALONE_FILE
        with closing(sqlite3.connect(path, timeout=30, isolation_level=None)) as db:
            if db.execute("PRAGMA user_version").fetchone()[0] == 0:
                db.executescript(f"{SCHEMA} PRAGMA user_version = {_STANDALONE_FORMAT};")
            with db:
                db.execute("BEGIN IMMEDIATE")
                return UsageLedger(db).handle(self._ctx.agent.name, self._budget, params)

    def _exceeded(self, name: str, left: int, needed: int) -> AgentError:
        limit = getattr(self._budget, name)
        state = f"has {left:,} left" if left < needed else "is held by unfinished requests"
        renewal = ", or wait for 00:00 UTC" if name == "tokens_per_day" else ""
        return AgentError(
            "budget_exceeded",
            f"This request needs at least {needed:,} tokens, and {self._ctx.agent.name}'s "
            f"budget of {limit:,} {state}. Raise budget.{name}{renewal}.",
            status=429,
            details={"budget": name, "limit": limit, "left": left},
        )
