"""Fires an agent's schedules. A slot is marked as handled in the commit that makes its run."""

import asyncio
import hashlib
import json
import time
from datetime import UTC, datetime
from functools import partial
from itertools import islice, takewhile

from apkg_tools.manifest import Manifest, Schedule
from par_supervisor.runs.changes import Changes
from par_supervisor.runs.journal import Journal
from par_supervisor.runs.model import SCHEDULE, RunState, Submission
from par_supervisor.runs.room import lack_of_room
from par_supervisor.settings import Settings
from par_worker.errors import AgentError
from par_worker.tickets import own_principal
from par_worker.workflow.cron import next_slot, slots_after

# Timers follow the monotonic clock, and the wall clock may be set, or the machine suspended.
LONGEST_SLEEP = 10.0
_MOST_MISSED = 1000
_STILL_ON_TIME = 60.0


async def keep_schedules(manifest: Manifest, journal: Journal, settings: Settings) -> None:
    while due := await journal.insist(partial(fire_due, manifest=manifest, settings=settings)):
        while (left := due - time.time()) > 0:
            await asyncio.sleep(min(max(left, 0.005), LONGEST_SLEEP))


def fire_due(
    changes: Changes, manifest: Manifest, settings: Settings, now: float | None = None
) -> float | None:
    """Returns when to look again. A schedule that is new starts from now."""
    now, agent = now or time.time(), manifest.name
    query = "SELECT key, handled_until FROM schedules WHERE agent = ?"
    stored = dict(changes.db.execute(query, (agent,)).fetchall())
    coming = []
    for key, schedule in {_key(schedule): schedule for schedule in manifest.schedules}.items():
        when, handled_until = (schedule.cron, schedule.timezone), stored.pop(key, now)
        passed = takewhile(lambda slot: slot <= now, slots_after(*when, handled_until))
        if slots := list(islice(passed, _MOST_MISSED + 1)):
            _fire(changes, agent, schedule, slots, now, settings)
            handled_until = now
        changes.db.execute("REPLACE INTO schedules VALUES (?, ?, ?)", (agent, key, handled_until))
        coming.append(next_slot(*when, handled_until))
    for key in stored:
        changes.db.execute("DELETE FROM schedules WHERE agent = ? AND key = ?", (agent, key))
    return min(filter(None, coming), default=None)


def _fire(
    changes: Changes,
    agent: str,
    schedule: Schedule,
    slots: list[float],
    now: float,
    settings: Settings,
) -> None:
    lane = "" if schedule.overlap == "allow" else f"{SCHEDULE}:{_key(schedule)}"
    reason: AgentError | None
    if lane and (unfinished := changes.open_in_lane(agent, lane)):
        message = f"The last firing, {unfinished}, had not ended. To run both, set overlap: allow."
        reason = AgentError("overlap", message, 409)
    elif schedule.missed == "skip" and _is_late(schedule, now):
        message = "The agent could not run at that time. To make up for such, set missed: once."
        reason = AgentError("missed", message, 409)
    else:
        reason = lack_of_room(changes, agent, settings)
    metadata = {
        "cron": schedule.cron,
        "timezone": schedule.timezone,
        "slot": datetime.fromtimestamp(slots[0], UTC).isoformat(),
        "collapsed": len(slots) - 1,
    }
    body = json.dumps({} if schedule.input is None else schedule.input).encode()
    seq = changes.add(
        Submission(
            agent, schedule.export, body, own_principal(agent), SCHEDULE, metadata, lane=lane
        )
    )
    if reason is not None:
        changes.move(seq, RunState.SKIPPED, reason)


def _is_late(schedule: Schedule, now: float) -> bool:
    return (next_slot(schedule.cron, schedule.timezone, now - _STILL_ON_TIME) or now) > now


def _key(schedule: Schedule) -> str:
    """The same across upgrades, for as long as the schedule is."""
    fields = [schedule.cron, schedule.timezone, schedule.export, schedule.input]
    return hashlib.sha256(json.dumps(fields, sort_keys=True).encode()).hexdigest()[:16]
