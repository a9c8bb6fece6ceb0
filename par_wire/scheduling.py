"""When schedules fire and cycles begin, for both the supervisor and the standalone pod. No I/O.

A slot is a time that a cron line names. All times are Unix seconds.
"""

from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import islice, takewhile
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

from cronsim import CronSim

from apkg_tools.manifest import Schedule
from par_wire.backoff import backoff

_MOST_COLLAPSED = 1000
_STILL_ON_TIME = 60.0
_LONGEST_BACKOFF = 900.0
_DAY = 86400


class Firing(NamedTuple):
    slot: float
    collapsed: int  # How many later slots this firing also stands for.
    skipped: tuple[str, str] | None  # If it must not run: an error's code and message.


class LastCycle(NamedTuple):
    finished: float
    failures_in_a_row: int
    error_details: Any


class NextCycle(NamedTuple):
    at: float
    out_of_budget: bool = False


def slots_after(cron: str, timezone: str, moment: float) -> Iterator[float]:
    """Each slot, in order. A fixed time of day comes once on the days that the clocks change."""
    zone = UTC if timezone == "UTC" else ZoneInfo(timezone)
    for slot in CronSim(cron, datetime.fromtimestamp(moment, zone)):
        # From within a repeated hour, cronsim offers that hour's first pass, which is over. And
        # it moves every time of a skipped hour to the same one.
        if slot.timestamp() > moment:
            moment = slot.timestamp()
            yield moment


def next_slot(cron: str, timezone: str, moment: float) -> float | None:
    return next(slots_after(cron, timezone, moment), None)


def due_firing(
    schedule: Schedule, handled_until: float, now: float, unfinished: str | None
) -> Firing | None:
    """One firing for all slots since `handled_until`. `unfinished` names a run still going."""
    when = schedule.cron, schedule.timezone
    passed = takewhile(lambda slot: slot <= now, slots_after(*when, handled_until))
    if not (slots := list(islice(passed, _MOST_COLLAPSED + 1))):
        return None
    skipped = None
    if unfinished and schedule.overlap == "skip":
        message = f"The last firing, {unfinished}, had not ended. To run both, set overlap: allow."
        skipped = "overlap", message
    elif schedule.missed == "skip" and (next_slot(*when, now - _STILL_ON_TIME) or now) > now:
        message = "The agent could not run at that time. To make up for such, set missed: once."
        skipped = "missed", message
    return Firing(slots[0], len(slots) - 1, skipped)


def next_cycle(
    last: LastCycle | None,
    pause: float,
    daily_limit: int | None,
    spent_today: int,
    now: float,
    daily_cost: float | None = None,
) -> NextCycle:
    """After the pause, which failures lengthen; or at 00:00 UTC if the day's budget is spent."""
    limits = {"tokens_per_day": daily_limit, "cost_per_day": daily_cost}
    if (daily_limit is not None and spent_today >= daily_limit) or _ran_out(last, limits, now):
        return NextCycle((now // _DAY + 1) * _DAY, out_of_budget=True)
    if last is None:
        return NextCycle(now)
    delay = max(pause, backoff(pause, last.failures_in_a_row, _LONGEST_BACKOFF))
    return NextCycle(last.finished + delay)


def _ran_out(last: LastCycle | None, limits: dict[str, float | None], now: float) -> bool:
    """Whether the last cycle failed today for a daily budget, and that has not risen since."""
    if last is None or last.finished // _DAY != now // _DAY:
        return False
    match last.error_details:
        case {"budget": str(name), "limit": int(limit_then) | float(limit_then)}:
            return (limit := limits.get(name)) is not None and limit_then >= limit
    return False
