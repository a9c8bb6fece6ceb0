"""A worker's requests to the token ledger. Through the journal, the loop waits for no fsync."""

from typing import Any

from par_supervisor.processes.worker import WorkerProcess
from par_supervisor.runs.journal import Journal
from par_supervisor.usage import UsageLedger


async def record_usage(journal: Journal, worker: WorkerProcess, /, **params: Any) -> Any:
    manifest = worker.revision.manifest
    return await journal.write(
        lambda changes: UsageLedger(changes.db).handle(manifest.name, manifest.budget, params)
    )
