"""The SQLite tables of the ledger, which a supervisor and a standalone worker both have."""

import sqlite3
from collections.abc import Mapping
from typing import Any, NamedTuple

from par_wire.models.budgets import Amount
from par_wire.models.messages import Spent

_FIRST = """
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

_BY_MODEL = """
ALTER TABLE usage_days RENAME TO old_usage_days;
CREATE TABLE usage_days (
    agent TEXT NOT NULL,
    day TEXT NOT NULL,
    model TEXT NOT NULL,  -- '' where it is not known, as is the principal.
    principal TEXT NOT NULL,
    requests INTEGER NOT NULL,
    input_tokens INTEGER NOT NULL,
    output_tokens INTEGER NOT NULL,
    cached_tokens INTEGER NOT NULL,
    cost REAL,
    PRIMARY KEY (agent, day, model, principal)
);
INSERT INTO usage_days
    SELECT agent, day, '', '', requests, input_tokens, output_tokens, 0, cost FROM old_usage_days;
DROP TABLE old_usage_days;
ALTER TABLE usage_holds ADD COLUMN cost REAL NOT NULL DEFAULT 0;
"""

# Each step brings the tables to their next format. Never change a released one.
STEPS = (_FIRST, _BY_MODEL)
_SUMS = (
    "total(requests), total(input_tokens), total(output_tokens), total(cached_tokens), sum(cost)"
)


class Entry(NamedTuple):
    agent: str
    day: str
    model: str
    principal: str


class Total(NamedTuple):
    requests: int = 0
    spent: Spent = Spent()

    def plus(self, other: "Total") -> "Total":
        return Total(self.requests + other.requests, self.spent + other.spent)


def read_total(db: sqlite3.Connection, agent: str, since: str) -> Total:
    query = f"SELECT {_SUMS} FROM usage_days WHERE agent = ? AND day >= ?"
    return _total(db.execute(query, (agent, since)).fetchone())


def read_totals(
    db: sqlite3.Connection, agent: str | None, since: str, by: tuple[str, ...]
) -> list[tuple[dict[str, str], Total]]:
    """Totals since that day, for each value of the fields of `Entry` that `by` names."""
    names = ", ".join(name for name in by if name in Entry._fields)
    rows = db.execute(
        f"SELECT {_SUMS}, {names} FROM usage_days"
        f" WHERE day >= ? {'AND agent = ?' if agent else ''} GROUP BY {names} ORDER BY {names}",
        (since, agent) if agent else (since,),
    )
    return [(dict(zip(by, row[5:], strict=True)), _total(row[:5])) for row in rows]


def _total(row: Any) -> Total:
    requests, given, written, cached = map(int, row[:4])
    return Total(requests, Spent(given, written, cached, row[4]))


def read_held(db: sqlite3.Connection, agent: str, day: str) -> Amount:
    query = "SELECT total(tokens), total(cost) FROM usage_holds WHERE agent = ? AND day = ?"
    tokens, cost = db.execute(query, (agent, day)).fetchone()
    return Amount(int(tokens), cost)


def write(
    db: sqlite3.Connection,
    added: Mapping[Entry, Total],
    held: Mapping[str, tuple[str, Amount]],
    now: float,
) -> None:
    """Adds to the days' totals, and replaces what each of these agents holds, and on which day."""
    db.executemany(
        """INSERT INTO usage_days VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT
           DO UPDATE SET requests = requests + excluded.requests,
               input_tokens = input_tokens + excluded.input_tokens,
               output_tokens = output_tokens + excluded.output_tokens,
               cached_tokens = cached_tokens + excluded.cached_tokens,
               cost = coalesce(cost + excluded.cost, cost, excluded.cost)""",
        [(*entry, total.requests, *vars(total.spent).values()) for entry, total in added.items()],
    )
    db.executemany("DELETE FROM usage_holds WHERE agent = ?", [(agent,) for agent in held])
    db.executemany(
        "INSERT INTO usage_holds VALUES (?, 'all', ?, ?, ?, ?)",
        [(agent, day, it.tokens, now, it.cost) for agent, (day, it) in held.items() if it.tokens],
    )


def delete(db: sqlite3.Connection, agent: str) -> None:
    db.execute("DELETE FROM usage_days WHERE agent = ?", (agent,))
    db.execute("DELETE FROM usage_holds WHERE agent = ?", (agent,))
