"""Whether there is room for one more queued run, whoever asks for it."""

from par_supervisor.runs.changes import Changes
from par_supervisor.settings import Settings
from par_worker.errors import AgentError

_STORAGE_SLACK = 1.25


def lack_of_room(changes: Changes, agent: str, settings: Settings) -> AgentError | None:
    most = settings.max_queued_runs
    full = "SELECT 1 FROM run_counts WHERE agent = ? AND state = 'queued' AND runs >= ?"
    if changes.db.execute(full, (agent, most)).fetchone():
        message = (
            f"{agent} already has {most:,} runs waiting. "
            "Try again later, or raise --max-queued-runs."
        )
        return AgentError("overloaded", message, 429)
    # Retention frees only ended runs, so waiting inputs could otherwise fill the disk.
    if changes.store_size() > _STORAGE_SLACK * settings.max_run_storage:
        message = "The store of runs is full. Try again later, or raise --max-run-storage."
        return AgentError("overloaded", message, 429)
    return None
