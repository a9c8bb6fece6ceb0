"""Each agent's tokens by UTC day, in SQLite.

A request first holds the most it could spend, and afterwards settles for what it did spend, so
requests in flight together can't pass a budget between them.
"""

import sqlite3
import time
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from apkg_tools.manifest import Budget
from par_wire.errors import AgentError

SCHEMA = """
CREATE TABLE IF NOT EXISTS usage_days (
    agent TEXT NOT NULL,
    day TEXT NOT NULL,
    requests INTEGER NOT NULL,
    input_tokens INTEGER NOT NULL,
    output_tokens INTEGER NOT NULL,
    cost REAL,
    PRIMARY KEY (agent, day)
);
CREATE TABLE IF NOT EXISTS usage_holds (
    agent TEXT NOT NULL,
    id TEXT NOT NULL,
    day TEXT NOT NULL,
    tokens INTEGER NOT NULL,
    held_at REAL NOT NULL,
    PRIMARY KEY (agent, id)
);
"""

_ABANDONED_AFTER = 600.0

_Tokens = Annotated[int, Field(ge=0, le=10**12)]
_HoldId = Annotated[str, Field(max_length=64)]


class _Hold(BaseModel):
    action: Literal["hold"]
    id: _HoldId
    least: Annotated[_Tokens, Field(ge=1)]
    most: _Tokens


class _Settle(BaseModel):
    action: Literal["settle"]
    id: _HoldId
    input_tokens: _Tokens
    output_tokens: _Tokens
    cost: Annotated[float, Field(ge=0, allow_inf_nan=False)] | None


_REQUESTS = TypeAdapter[_Hold | _Settle](_Hold | _Settle)


def allowance(limit: int, spent: int, held: int, least: int, most: int) -> dict[str, int]:
    """The tokens `granted` now (0 if under `least`), and those `left` if no hold is spent."""
    granted = min(most, limit - spent - held)
    return {"granted": granted if granted >= least else 0, "left": max(limit - spent, 0)}


class UsageLedger:
    """Token usage and holds by agent. Use it from one thread; the caller owns transactions."""

    def __init__(self, db: sqlite3.Connection, clock: Callable[[], float] = time.time) -> None:
        self._db = db
        self._clock = clock

    def handle(self, agent: str, budget: Budget, params: dict[str, Any]) -> Any:
        """Answers a worker's `usage` request."""
        try:
            request = _REQUESTS.validate_python(params)
        except ValidationError:
            raise AgentError("invalid_usage", "This is not a request of ctx.model.") from None
        if isinstance(request, _Hold):
            return self._hold(agent, budget.tokens_per_day, request)
        self._settle(agent, request)
        return None

    def summary(self, agent: str) -> dict[str, Any]:
        today = self._today()
        return {
            "today": {**self._totals(agent, today), "held_tokens": self._held(agent, today)},
            "total": self._totals(agent, ""),
        }

    def forget(self, agent: str) -> None:
        self._db.execute("DELETE FROM usage_days WHERE agent = ?", (agent,))
        self._db.execute("DELETE FROM usage_holds WHERE agent = ?", (agent,))

    def _hold(self, agent: str, limit: int | None, request: _Hold) -> dict[str, int]:
        if limit is None:
            return {"granted": request.most, "left": request.most}
        today = self._today()
        self._db.execute("DELETE FROM usage_holds WHERE agent = ? AND day < ?", (agent, today))
        totals = self._totals(agent, today)
        # A worker that died never settles. Its hold counts as spent, so that nobody waits for it.
        recent = self._held(agent, today, since=self._clock() - _ABANDONED_AFTER)
        abandoned = self._held(agent, today) - recent
        spent = totals["input_tokens"] + totals["output_tokens"] + abandoned
        answer = allowance(limit, spent, recent, request.least, request.most)
        if answer["granted"]:
            self._db.execute(
                "INSERT OR REPLACE INTO usage_holds VALUES (?, ?, ?, ?, ?)",
                (agent, request.id, today, answer["granted"], self._clock()),
            )
        return answer

    def _settle(self, agent: str, request: _Settle) -> None:
        # Record the usage before releasing the hold, so a crash between them can't undercount.
        if request.input_tokens or request.output_tokens:
            self._db.execute(
                """INSERT INTO usage_days VALUES (?, ?, 1, ?, ?, ?) ON CONFLICT (agent, day)
                   DO UPDATE SET requests = requests + 1,
                       input_tokens = input_tokens + excluded.input_tokens,
                       output_tokens = output_tokens + excluded.output_tokens,
                       cost = coalesce(cost + excluded.cost, cost, excluded.cost)""",
                (agent, self._today(), request.input_tokens, request.output_tokens, request.cost),
            )
        self._db.execute("DELETE FROM usage_holds WHERE agent = ? AND id = ?", (agent, request.id))

    def _totals(self, agent: str, since: str) -> dict[str, Any]:
        *counts, cost = self._db.execute(
            """SELECT total(requests), total(input_tokens), total(output_tokens), sum(cost)
               FROM usage_days WHERE agent = ? AND day >= ?""",
            (agent, since),
        ).fetchone()
        names = ("requests", "input_tokens", "output_tokens")
        return {**dict(zip(names, map(int, counts), strict=True)), "cost": cost}

    def _held(self, agent: str, day: str, since: float = 0) -> int:
        query = "SELECT total(tokens) FROM usage_holds WHERE agent = ? AND day = ? AND held_at >= ?"
        return int(self._db.execute(query, (agent, day, since)).fetchone()[0])

    def _today(self) -> str:
        return datetime.fromtimestamp(self._clock(), UTC).date().isoformat()
