"""When a schedule fires. No I/O."""

from collections.abc import Iterator
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

from cronsim import CronSim

from apkg_tools.manifest import Schedule


def slots_after(schedule: Schedule, moment: float) -> Iterator[float]:
    """In Unix seconds. A fixed time of day comes once on the days that the clocks change."""
    zone = UTC if schedule.timezone == "UTC" else ZoneInfo(schedule.timezone)
    for slot in CronSim(schedule.cron, datetime.fromtimestamp(moment, zone)):
        # From within a repeated hour, cronsim offers that hour's first pass, which is over. And
        # it moves every time of a skipped hour to the same one.
        if slot.timestamp() > moment:
            moment = slot.timestamp()
            yield moment


def next_slot(schedule: Schedule, moment: float) -> float | None:
    return next(slots_after(schedule, moment), None)
