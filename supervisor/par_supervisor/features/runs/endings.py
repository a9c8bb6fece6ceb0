"""How an attempt at a run can end, and what follows: the run's end, a retry or a resume.

PAR tells outcomes apart by type, never by an error's code. A handler chooses its errors' codes, so
by code it could pass its own failure off as a stop.
"""

import time
from collections.abc import Collection
from dataclasses import dataclass

from par_supervisor.core.settings import Settings
from par_supervisor.features.runs.changes import Changes
from par_supervisor.features.runs.model import TOPIC, UNDER_WAY, RunState
from par_supervisor.features.runs.steps import retake
from par_wire.backoff import backoff
from par_wire.errors import AgentError

_LONGEST_DELAY = 300.0
# A message that failed with one of these would fail again, so it is not retried.
_PERMANENT_ERRORS = ("invalid_input", "unknown_export", "call_depth_exceeded", "too_large")
_PUBLISHED = """
    SELECT seq FROM runs WHERE state = 'queued' AND caller = ?
    AND agent IN (SELECT agent FROM run_counts WHERE state = 'queued' AND runs > 0)
"""


@dataclass(frozen=True)
class Succeeded:
    output: bytes


@dataclass(frozen=True)
class Failed:
    """The handler raised or timed out, or its input or result was refused."""

    error: AgentError


@dataclass(frozen=True)
class Stopped:
    """An operator's action ended it, through no fault of the run's."""

    error: AgentError


@dataclass(frozen=True)
class Crashed:
    """Its worker or its supervisor died or hung, and the run may be the cause."""

    error: AgentError


@dataclass(frozen=True)
class Suspended:
    """It waits for an answer or a time, which is stored already."""


@dataclass(frozen=True)
class Cancelled:
    """By request, with no error, or because a right that it needs was withdrawn."""

    error: AgentError | None = None


Outcome = Succeeded | Failed | Stopped | Crashed | Suspended | Cancelled


def interruption(cause: str) -> AgentError:
    message = f"{cause} Its work may be partly done. To go on: par-supervisor runs resume RUN_ID"
    return AgentError("interrupted", message, 503)


def settle(changes: Changes, seq: int, outcome: Outcome, resume: bool, settings: Settings) -> None:
    """`resume` says that the agent has `resume: auto`."""
    row = changes.row(seq)
    if row is None or row["state"] not in UNDER_WAY:
        return
    match outcome:
        case Succeeded(output):
            changes.forget(seq, "checkpoint")
            changes.put(seq, "output", output)
            changes.move(seq, RunState.SUCCEEDED)
        case Failed(error):
            retry = row["source"] == TOPIC and error.code not in _PERMANENT_ERRORS
            if retry and _try_again(changes, seq, error, settings):
                retake(changes, seq)
            else:
                changes.move(seq, RunState.FAILED, error)
        # A run that has steps goes straight back to the queue, so that it keeps its version.
        case Stopped() if row["durable"] or (resume and row["digest"]):
            changes.move(seq, RunState.QUEUED)
        case Crashed(error) if row["durable"] or (resume and row["digest"]):
            if row["steps"] > row["steps_at_crash"]:  # Only crashes with no progress add up.
                changes.move(seq, RunState.QUEUED, error, retries=0, steps_at_crash=row["steps"])
            elif not _try_again(changes, seq, error, settings):
                changes.move(seq, RunState.INTERRUPTED, error)
        case Stopped(error):
            changes.move(seq, RunState.INTERRUPTED, error)
            if resume:  # It costs no retry, since only an operator can make it happen again.
                changes.move(seq, RunState.QUEUED, error)
        case Crashed(error):
            changes.move(seq, RunState.INTERRUPTED, error)
            if resume:
                _try_again(changes, seq, error, settings)
        case Cancelled(refusal):
            changes.move(seq, RunState.CANCELLED, refusal)


def recover(
    changes: Changes,
    resuming: Collection[str],
    settings: Settings,
    taken_over: Collection[int] = (),
) -> None:
    """At start-up, interrupt the runs that were under way, and end those of removed agents."""
    error = interruption("The supervisor ended during this run.")
    under_way = "SELECT seq, agent, durable FROM runs WHERE state IN ('running', 'paused')"
    for seq, agent, durable in changes.db.execute(under_way).fetchall():
        if seq not in taken_over:
            settle(
                changes, seq, (Stopped if durable else Crashed)(error), agent in resuming, settings
            )
    gone = (
        "SELECT agent FROM run_counts WHERE state IN ('queued', 'waiting') AND runs > 0"
        " UNION SELECT agent FROM schedules EXCEPT SELECT name FROM agents"
    )
    for (agent,) in changes.db.execute(gone).fetchall():
        forget_agent(changes, agent)


def forget_agent(changes: Changes, agent: str) -> None:
    message = f"{agent} was removed before this run had ended. Deploy it, and start a new run."
    error = AgentError("agent_removed", message, 404)
    waiting = "SELECT seq FROM runs WHERE agent = ? AND finished IS NULL"
    for (seq,) in changes.db.execute(waiting, (agent,)).fetchall():
        changes.move(seq, RunState.CANCELLED, error)
    # Now rather than in their turn, by when another agent may have its name.
    message = f"{agent} was removed while its message waited. Deploy it, and publish again."
    for (seq,) in changes.db.execute(_PUBLISHED, (agent,)).fetchall():
        changes.move(seq, RunState.CANCELLED, AgentError("agent_removed", message, 404))
    changes.db.execute("DELETE FROM schedules WHERE agent = ?", (agent,))


def _try_again(changes: Changes, seq: int, error: AgentError, settings: Settings) -> bool:
    retries = changes.row(seq)["retries"]
    delay = backoff(settings.retry_delay, retries, _LONGEST_DELAY)
    return retries < settings.run_retries and changes.move(
        seq, RunState.QUEUED, error, retries=retries + 1, not_before=time.time() + delay
    )
