"""Moves a queued run to `running`, once its worker asks whether it may call the handler."""

import time
from typing import Any

from par_supervisor.auth.policy import Policy
from par_supervisor.features.runs import waits
from par_supervisor.features.runs.changes import Changes
from par_supervisor.features.runs.model import RunState, check_still_allowed
from par_supervisor.workers.worker import Worker
from par_wire.errors import AgentError


def mark_running(
    changes: Changes, sent: Any, worker: Worker | None, policy: Policy
) -> tuple[Any, bool]:
    """`sent` is its row when it was sent. Returns its latest queued row, and if it is durable."""
    seq = sent["seq"]
    row = changes.row(seq)
    if not worker or not row or row["state"] != RunState.QUEUED:
        raise AgentError("run_ended", "This run is no longer waiting to begin.", 409)
    check_still_allowed(row, policy)
    manifest, digest = worker.revision.manifest, worker.revision.package.digest
    # It was moved, or its agent upgraded, on its way here.
    if row["digest"] != sent["digest"] or row["digest"] not in (None, digest):
        raise AgentError("run_ended", "This run belongs to another version.", 409)
    export = next((e for e in manifest.exports if e.name == row["export"]), None)
    durable = bool(export and export.durable)
    if has_steps := bool(export and export.has_steps):
        waits.deliver(changes, seq)
    changes.move(
        seq,
        RunState.RUNNING,
        attempt=row["attempt"] + 1,
        started=row["started"] or time.time(),
        not_before=0,
        version=manifest.version,
        digest=digest if has_steps else None,
        durable=durable,
    )
    return row, durable
