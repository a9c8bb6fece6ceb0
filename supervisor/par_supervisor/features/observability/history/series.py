"""Turns stored readings into the lines of a chart."""

import sqlite3
from collections.abc import Sequence

from pydantic import BaseModel, Field

from par_supervisor.features.observability.history import table
from par_supervisor.features.observability.history.sampler import QUIET_INTERVAL
from par_supervisor.features.observability.history.table import Reading
from par_wire.counters import LATENCY_BOUNDS

_CARRIED_FOR = QUIET_INTERVAL + table.TICK


class Series(BaseModel):
    """One value for each interval. Null where no supervisor ran."""

    calls: list[int | None]
    errors: list[int | None] = Field(description="Calls answered with 4xx or 5xx.")
    latency_mean: list[float | None] = Field(description="In seconds. Null with no call.")
    latency_p95: list[float | None] = Field(description="Estimated from a histogram.")
    memory_bytes: list[int | None] = Field(description="The highest reading.")
    cpu_cores: list[float | None]
    restarts: list[int | None]
    tokens: list[int | None]
    cost: list[float | None]


def readings_of(db: sqlite3.Connection, agent: str, times: range) -> list[Reading]:
    """A quiet agent is read less often than the shortest interval, so its last reading stands."""
    lead = _CARRIED_FOR // times.step
    longer = range(times.start - lead * times.step, times.stop, times.step)
    stored = table.read(db, agent, longer)
    readings, nothing = [], Reading()
    last, last_at = nothing, 0
    for time in longer:
        if reading := stored.get(time):
            last, last_at = reading.carried_on(), time
        readings.append(reading or (last if time - last_at <= _CARRIED_FOR else nothing))
    return readings[lead:]


def series_of(readings: Sequence[Reading], covered: Sequence[float]) -> Series:
    gap = (None,) * len(Series.model_fields)
    rows = [_values(it) if seconds else gap for it, seconds in zip(readings, covered, strict=True)]
    columns = zip(Series.model_fields, zip(*rows, strict=True), strict=True)
    return Series.model_validate(dict(columns))


def mean_latency(reading: Reading) -> float | None:
    calls = sum(reading.buckets)
    return round(reading.seconds / calls, 6) if calls else None


def _values(it: Reading) -> tuple[float | None, ...]:
    latencies = mean_latency(it), _quantile(it, 0.95)
    used = it.memory, round(it.cores, 4), it.restarts, it.tokens, round(it.cost, 9)
    return sum(it.buckets), it.errors, *latencies, *used


def _quantile(reading: Reading, share: float) -> float | None:
    """Assumes that a bucket's calls are spread evenly over it."""
    if not (rank := share * sum(reading.buckets)):
        return None
    low = 0.0
    for high, count in zip(LATENCY_BOUNDS, reading.buckets, strict=False):
        if rank <= count:
            # No call took longer than all of them together, which matters when there are few.
            return round(min(low + (high - low) * rank / count, reading.seconds), 6)
        rank, low = rank - count, high
    return max(low, mean_latency(reading) or 0)
