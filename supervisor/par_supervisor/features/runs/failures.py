"""Which outcome an attempt has, given the error that ended its call."""

import logging

from par_supervisor.features.runs import endings
from par_supervisor.workers.reasons import Reason
from par_supervisor.workers.worker import Worker
from par_wire.errors import AgentError, worker_died

log = logging.getLogger("par")


class WorkerLost(AgentError):
    """The connection to the worker broke. No reply of a handler's can look like this."""


def outcome_of(
    error: BaseException, run_id: str, agent: str, worker: Worker | None
) -> endings.Outcome:
    if isinstance(error, WorkerLost):
        if worker and worker.told_to_exit and worker.reason is not Reason.HANG:
            return stopped_by(worker.reason, agent)
        return endings.Crashed(worker_died(agent))
    if isinstance(error, AgentError):
        return endings.Failed(error)
    log.error("The run %s failed in PAR", run_id, exc_info=error)
    message = f"PAR failed at this run: {error!r}. See the supervisor's log, then resume it."
    return endings.Failed(AgentError("internal", message, 500))


def stopped_by(reason: Reason, agent: str) -> endings.Stopped:
    return endings.Stopped(endings.interruption(f"{reason.describe(agent)} during this run."))
