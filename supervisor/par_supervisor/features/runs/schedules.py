"""Fires an agent's schedules. A slot is marked as handled in the commit that makes its run."""

import hashlib
import json
import time
from datetime import UTC, datetime

from apkg_tools.manifest import Manifest, Schedule
from par_supervisor.core.settings import Settings
from par_supervisor.features.runs.changes import Changes, lack_of_room
from par_supervisor.features.runs.model import SCHEDULE, RunState, Submission
from par_wire.errors import AgentError
from par_wire.scheduling import Firing, due_firing, next_slot
from par_wire.tickets import own_principal


def fire_due(
    changes: Changes, manifest: Manifest, settings: Settings, now: float | None = None
) -> float | None:
    """Fire what is due, and return when to look again. A new schedule starts from now."""
    now, agent = now or time.time(), manifest.name
    query = "SELECT key, handled_until FROM schedules WHERE agent = ?"
    stored = dict(changes.db.execute(query, (agent,)).fetchall())
    coming = []
    for key, schedule in {_key(schedule): schedule for schedule in manifest.schedules}.items():
        handled_until = stored.pop(key, now)
        lane = "" if schedule.overlap == "allow" else f"{SCHEDULE}:{key}"
        unfinished = changes.open_in_lane(agent, lane) if lane else None
        if firing := due_firing(schedule, handled_until, now, unfinished):
            _add_run(changes, agent, schedule, firing, lane, settings)
            handled_until = now
        changes.db.execute("REPLACE INTO schedules VALUES (?, ?, ?)", (agent, key, handled_until))
        coming.append(next_slot(schedule.cron, schedule.timezone, handled_until))
    for key in stored:
        changes.db.execute("DELETE FROM schedules WHERE agent = ? AND key = ?", (agent, key))
    return min(filter(None, coming), default=None)


def _add_run(
    changes: Changes, agent: str, schedule: Schedule, firing: Firing, lane: str, settings: Settings
) -> None:
    skipped = firing.skipped
    reason = AgentError(*skipped, 409) if skipped else lack_of_room(changes, agent, settings)
    metadata = {
        "cron": schedule.cron,
        "timezone": schedule.timezone,
        "slot": datetime.fromtimestamp(firing.slot, UTC).isoformat(),
        "collapsed": firing.collapsed,
    }
    body = json.dumps({} if schedule.input is None else schedule.input).encode()
    seq = changes.add(
        Submission(
            agent, schedule.export, body, own_principal(agent), SCHEDULE, metadata, lane=lane
        )
    )
    if reason is not None:
        changes.move(seq, RunState.SKIPPED, reason)


def _key(schedule: Schedule) -> str:
    """Identifies a schedule in the store. An upgrade that leaves it unchanged keeps its key."""
    fields = [schedule.cron, schedule.timezone, schedule.export, schedule.input]
    return hashlib.sha256(json.dumps(fields, sort_keys=True).encode()).hexdigest()[:16]
