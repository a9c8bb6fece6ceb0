"""Stored canaries and guarded upgrades. `save_agent` writes each in its agent's commit."""

import json
import sqlite3
from collections.abc import Mapping
from dataclasses import dataclass, field

# A version's calls, errors and seconds.
Counts = tuple[int, int, float]


@dataclass(frozen=True)
class Rollout:
    """A new version under watch: a canary, or with no `canary`, an upgrade that may be undone."""

    started: float  # Unix time. It also tells one rollout from the next.
    canary: str | None = None  # Its package's digest.
    percent: int = 100
    overrides: Mapping[str, str] = field(default_factory=dict)  # The canary's, in full.
    baseline: Counts = (0, 0, 0.0)  # What the old version had done before an upgrade.


def read_rollout(db: sqlite3.Connection, agent: str) -> tuple[Rollout | None, str | None]:
    """The agent's rollout, and why PAR ended its last one."""
    row = db.execute(
        "SELECT started, digest, percent, overrides, baseline, verdict FROM rollouts"
        " WHERE agent = ?",
        (agent,),
    ).fetchone()
    if row is None or row[0] is None:
        return None, row[5] if row else None
    return Rollout(row[0], row[1], row[2], json.loads(row[3]), tuple(json.loads(row[4]))), row[5]


def write_rollout(
    db: sqlite3.Connection, agent: str, rollout: Rollout | None, verdict: str | None
) -> None:
    if rollout is None:
        db.execute("DELETE FROM rollouts WHERE agent = ?", (agent,))
        if verdict:
            db.execute("INSERT INTO rollouts (agent, verdict) VALUES (?, ?)", (agent, verdict))
        return
    db.execute(
        "REPLACE INTO rollouts VALUES (?1, ?2, ?3, ?4, ?5, ?6,"
        " (SELECT counts FROM rollouts WHERE agent = ?1 AND started = ?2), ?7)",
        (
            *(agent, rollout.started, rollout.canary, rollout.percent),
            *(json.dumps(dict(rollout.overrides)), json.dumps(rollout.baseline), verdict),
        ),
    )


def read_counts(db: sqlite3.Connection, agent: str, rollout: Rollout) -> list[Counts]:
    """The new version's, and then the old one's."""
    query = "SELECT counts FROM rollouts WHERE agent = ? AND started = ? AND counts IS NOT NULL"
    row = db.execute(query, (agent, rollout.started)).fetchone()
    return json.loads(row[0]) if row else [(0, 0, 0.0), rollout.baseline]


def write_counts(
    db: sqlite3.Connection, agent: str, rollout: Rollout, counts: list[Counts]
) -> None:
    query = "UPDATE rollouts SET counts = ? WHERE agent = ? AND started = ?"
    db.execute(query, (json.dumps(counts), agent, rollout.started))
