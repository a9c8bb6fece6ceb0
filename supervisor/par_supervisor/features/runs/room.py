"""Whether an agent has room for one more queued run. No other agent's runs count against it."""

from par_supervisor.core.settings import Settings
from par_supervisor.features.runs.changes import Changes
from par_wire.errors import AgentError


def lack_of_room(changes: Changes, agent: str, settings: Settings) -> AgentError | None:
    waiting = "SELECT runs, bytes FROM run_counts WHERE agent = ? AND state = 'queued'"
    runs, size = changes.db.execute(waiting, (agent,)).fetchone() or (0, 0)
    if runs >= settings.max_queued_runs:
        problem, flag = f"{runs:,} runs", "--max-queued-runs"
    elif size >= settings.max_run_storage:  # Retention frees only the runs that have ended.
        problem, flag = f"{size:,} bytes of runs", "--max-run-storage"
    else:
        return None
    message = f"{agent} already has {problem} waiting. Try again later, or raise {flag}."
    return AgentError("overloaded", message, 429)
