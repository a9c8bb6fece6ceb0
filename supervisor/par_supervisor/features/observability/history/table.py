"""The table `history`. Each reading is added to one interval of each length."""

import json
import sqlite3
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from par_wire.counters import LATENCY_BOUNDS

TICK = 5
# The length of an interval, and for how long such intervals are kept, in seconds.
KEPT = {TICK: 3600, 300: 86400, 3600: 7 * 86400}
FLEET = ""
BUCKETS = len(LATENCY_BOUNDS) + 1


class Reading(NamedTuple):
    """What was used in `span` seconds."""

    memory: int = 0
    span: float = 0.0
    cpu: float = 0.0
    tokens: int = 0
    cost: float = 0.0
    restarts: int = 0
    errors: int = 0
    seconds: float = 0.0
    buckets: Sequence[int] = (0,) * BUCKETS

    @property
    def cores(self) -> float:
        return self.cpu / self.span if self.span else 0.0

    @property
    def has_events(self) -> bool:
        return bool(self.tokens or self.restarts or any(self.buckets))

    def carried_on(self) -> "Reading":
        """Stands for a quiet agent until its next reading."""
        return Reading(self.memory, self.span, self.cpu if self.memory else 0.0)


_SUMS = (*Reading._fields[1:-1], *(f"bucket{number}" for number in range(BUCKETS)))
_COLUMNS = ("time", "agent", "memory", *_SUMS)
# One statement for all rows, since the writer's thread waits for the GIL after each.
_ADD = f"""
    INSERT INTO history (step, {", ".join(_COLUMNS)})
    SELECT :step, json_extract(value, '$[0]') / :step * :step,
        {", ".join(f"json_extract(value, '$[{at}]')" for at in range(1, len(_COLUMNS)))}
    FROM json_each(:rows) WHERE true
    ON CONFLICT DO UPDATE SET memory = max(memory, excluded.memory),
        {", ".join(f"{name} = {name} + excluded.{name}" for name in _SUMS)}
"""
_AT_TIMES = "step = ? AND time IN (SELECT value FROM json_each(?)) AND agent = ?"


def together(readings: Sequence[Reading], span: float) -> Reading:
    """The sum over agents, each of which may have been read over another span."""
    if not readings:
        return Reading(span=span)
    *columns, buckets = zip(*readings, strict=True)
    total = Reading._make([*map(sum, columns), [*map(sum, zip(*buckets, strict=True))]])
    return total._replace(span=span, cpu=span * sum(each.cores for each in readings))


def add(db: sqlite3.Connection, readings: Iterable[tuple[int, str, Reading]], now: int) -> None:
    """Each comes with its time and its agent. What is too old by `now` is deleted."""
    rows = json.dumps([(time, agent, *it[:-1], *it.buckets) for time, agent, it in readings])
    for step, kept in KEPT.items():
        db.execute(_ADD, {"step": step, "rows": rows})
        db.execute("DELETE FROM history WHERE step = ? AND time < ?", (step, now - kept - step))


def read(db: sqlite3.Connection, agent: str, times: range) -> dict[int, Reading]:
    query = f"SELECT time, memory, {', '.join(_SUMS)} FROM history WHERE {_AT_TIMES}"
    rows = db.execute(query, (times.step, json.dumps([*times]), agent))
    return {row[0]: Reading._make([*row[1:-BUCKETS], row[-BUCKETS:]]) for row in rows}


def forget(db: sqlite3.Connection, agent: str, now: int) -> None:
    for step, kept in KEPT.items():
        times = range((now - kept) // step * step - step, now + step, step)
        db.execute(f"DELETE FROM history WHERE {_AT_TIMES}", (step, json.dumps([*times]), agent))
