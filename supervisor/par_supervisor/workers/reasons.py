"""Why a worker is ended. Calls and runs that it still has are told this, and nothing else."""

from enum import Enum

from par_wire.errors import AgentError, cut_off


class Reason(Enum):
    """Each has the code of its error, and what happened to the agent."""

    STOP = "stopped", "was stopped"
    REMOVAL = "stopped", "was removed"
    SHUTDOWN = "stopped", "was stopped with its supervisor"
    IDLE = "stopped", "was stopped for being idle"
    FAILURE = "stopped", "was stopped after repeated crashes"
    UPGRADE = "replaced", "was upgraded or restarted, and its old worker's time ran out"
    SECRET_REMOVED = "replaced", "had a secret removed, so its old worker was stopped"
    ACCESS_WITHDRAWN = "replaced", "had access withdrawn, so its old worker was stopped"
    HANG = "worker_hung", "had a worker that hung, which was stopped"

    def describe(self, agent: str) -> str:
        return f"{agent} {self.value[1]}"

    def error(self, agent: str) -> AgentError:
        return cut_off(self.value[0], self.describe(agent))
