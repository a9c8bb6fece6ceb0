"""When a cron line fires, under a supervisor or in a pod. No I/O."""

from collections.abc import Iterator
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

from cronsim import CronSim


def slots_after(cron: str, timezone: str, moment: float) -> Iterator[float]:
    """In Unix seconds. A fixed time of day comes once on the days that the clocks change."""
    zone = UTC if timezone == "UTC" else ZoneInfo(timezone)
    for slot in CronSim(cron, datetime.fromtimestamp(moment, zone)):
        # From within a repeated hour, cronsim offers that hour's first pass, which is over. And
        # it moves every time of a skipped hour to the same one.
        if slot.timestamp() > moment:
            moment = slot.timestamp()
            yield moment


def next_slot(cron: str, timezone: str, moment: float) -> float | None:
    return next(slots_after(cron, timezone, moment), None)
