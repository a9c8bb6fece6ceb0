"""What becomes of a run that did not succeed: a retry, an automatic resume, or its end."""

import time
from collections.abc import Collection

from par_supervisor.runs.changes import Changes
from par_supervisor.runs.model import TOPIC, UNDER_WAY, RunState
from par_supervisor.settings import Settings
from par_worker.errors import AgentError

_LONGEST_DELAY = 300.0
# The same message would fail in the same way.
_HOPELESS = ("invalid_input", "unknown_export", "call_depth_exceeded", "too_large")


def interruption(cause: str) -> AgentError:
    message = f"{cause} Its work may be partly done. To go on: par-supervisor runs resume RUN_ID"
    return AgentError("interrupted", message, 503)


def token_revoked() -> AgentError:
    message = "The token that started this run was revoked. Start it again with another token."
    return AgentError("token_revoked", message, 403)


def fail(changes: Changes, seq: int, error: AgentError, settings: Settings) -> None:
    row = changes.row(seq)
    if row is None or row["state"] not in UNDER_WAY:
        return
    retry = row["source"] == TOPIC and error.code not in _HOPELESS
    if not (retry and _try_again(changes, seq, error, settings)):
        changes.move(seq, RunState.FAILED, error)


def interrupt(changes: Changes, seq: int, error: AgentError, resume: bool) -> None:
    """Through no fault of its own, so an automatic resume costs it no retry."""
    if changes.move(seq, RunState.INTERRUPTED, error) and resume:
        changes.move(seq, RunState.QUEUED, error)


def crash(changes: Changes, seq: int, error: AgentError, resume: bool, settings: Settings) -> None:
    """Its worker died. The run may be the cause, so automatic resumes are rationed."""
    if changes.move(seq, RunState.INTERRUPTED, error) and resume:
        _try_again(changes, seq, error, settings)


def recover(changes: Changes, resuming: Collection[str]) -> None:
    """After a start: what was under way is not any more, and a removal may have been cut short."""
    error = interruption("The supervisor ended during this run.")
    under_way = "SELECT seq, agent FROM runs WHERE state IN ('running', 'paused')"
    for seq, agent in changes.db.execute(under_way).fetchall():
        interrupt(changes, seq, error, agent in resuming)
    gone = (
        "SELECT agent FROM run_counts WHERE state = 'queued' AND runs > 0"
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
    changes.db.execute("DELETE FROM schedules WHERE agent = ?", (agent,))


def _try_again(changes: Changes, seq: int, error: AgentError, settings: Settings) -> bool:
    retries = changes.row(seq)["retries"]
    delay = min(settings.retry_delay * 2 ** min(retries, 32), _LONGEST_DELAY)
    return retries < settings.run_retries and changes.move(
        seq, RunState.QUEUED, error, retries=retries + 1, not_before=time.time() + delay
    )
