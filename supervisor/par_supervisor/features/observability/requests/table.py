"""The table `recent_calls`: the newest calls of each pool, for each agent."""

import json
import sqlite3
from collections import Counter
from collections.abc import Collection
from typing import Literal

from par_supervisor.gateway.recent import EndedCall
from par_wire.call_pools import POOLS, SLOW_SECONDS, pool_of
from par_wire.counters import CALLER_LEFT

# Of each pool.
MOST_OF_AGENT = 1000
MOST_OF_FLEET = 25_000
# Trimming reads all the rows that stay, so it waits until this share of a limit has been added.
_STRIDE = 0.1
Only = Literal["failed", "slow"]
_ONLY = {
    "failed": f"status >= 400 AND status != {CALLER_LEFT}",
    "slow": f"seconds >= {SLOW_SECONDS}",
}
_COLUMNS = ", ".join(EndedCall._fields)
# One statement for all rows, since the writer's thread waits for the GIL after each.
_INSERT = f"""
    INSERT INTO recent_calls ({_COLUMNS}, pool)
    SELECT {", ".join(f"json_extract(value, '$[{n}]')" for n in range(len(EndedCall._fields) + 1))}
    FROM json_each(?)
"""
# A failed or slow request keeps its ordinary calls too.
_PROMOTE = """
    UPDATE recent_calls SET pool = highest FROM (
        SELECT request_id AS id, max(pool) AS highest FROM recent_calls
        WHERE request_id IN (SELECT request_id FROM recent_calls WHERE seq > ?) GROUP BY request_id
    ) WHERE request_id = id AND pool < highest
"""


class CallTable:
    """Use it only from the store's writer."""

    def __init__(self, of_agent: int = MOST_OF_AGENT, of_fleet: int = MOST_OF_FLEET) -> None:
        self._of_agent = of_agent
        self._of_fleet = of_fleet
        self._room: dict[str | None, float] = {}  # What is left of each stride. None is the fleet.

    def add(self, db: sqlite3.Connection, calls: list[EndedCall]) -> None:
        if not calls:
            return
        calls = sorted(calls, key=lambda call: call.started + call.seconds)
        rows = [(*call, pool_of(call.status, call.seconds)) for call in calls]
        text = json.dumps(rows, ensure_ascii=False).encode(errors="replace").decode()
        last = db.execute(_INSERT, (text,)).lastrowid or 0
        db.execute(_PROMOTE, (last - len(rows),))
        for agent, count in [*Counter(call.agent for call in calls).items(), (None, len(calls))]:
            most = self._of_agent if agent else self._of_fleet
            self._room[agent] = self._room.get(agent, 0) - count
            if self._room[agent] < 0:
                self._room[agent] = _STRIDE * most
                _trim(db, agent, most)

    def forget(self, db: sqlite3.Connection, agent: str) -> None:
        self._room.pop(agent, None)
        db.execute("DELETE FROM recent_calls WHERE agent = ?", (agent,))


def _trim(db: sqlite3.Connection, agent: str | None, most: int) -> None:
    among = "pool = :pool AND agent = :agent" if agent else "pool = :pool"
    for pool in POOLS:
        db.execute(
            f"DELETE FROM recent_calls WHERE {among} AND seq <= (SELECT seq FROM recent_calls"
            f" WHERE {among} ORDER BY seq DESC LIMIT 1 OFFSET :most)",
            {"agent": agent, "pool": pool, "most": most},
        )


def newest(
    db: sqlite3.Connection,
    agents: Collection[str] | None,
    only: Only | None,
    before: int | None,
    limit: int,
) -> list[tuple[int, EndedCall]]:
    """With their numbers. For the whole fleet, calls between agents are left out."""
    tests = [
        "run IS NULL AND seq < :before",
        "caller IS NULL" if agents is None else "agent IN (SELECT value FROM json_each(:agents))",
        _ONLY[only] if only else "true",
    ]
    where = " AND ".join(tests)
    rows = db.execute(
        f"SELECT seq, {_COLUMNS} FROM recent_calls WHERE {where} ORDER BY seq DESC LIMIT :limit",
        {"before": before or 2**63 - 1, "agents": json.dumps([*(agents or ())]), "limit": limit},
    )
    return [(row[0], EndedCall._make(row[1:])) for row in rows]


def of_request(db: sqlite3.Connection, request_id: str, limit: int) -> list[EndedCall]:
    query = f"SELECT {_COLUMNS} FROM recent_calls WHERE request_id = ? ORDER BY seq DESC LIMIT ?"
    return [EndedCall._make(row) for row in db.execute(query, (request_id, limit))]
