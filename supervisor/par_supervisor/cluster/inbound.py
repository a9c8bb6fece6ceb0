"""Calls from agents in other pods: checks the caller's ticket, and exchanges it for a local one."""

from functools import lru_cache

from par_supervisor.agents.fleet import Fleet
from par_supervisor.cluster.hop import Hop
from par_supervisor.cluster.peers import PeersFile
from par_supervisor.processes.worker import WorkerProcess
from par_worker.context import Caller
from par_worker.errors import AgentError
from par_worker.tickets import TicketChecker

_CLOCK_SKEW = 60.0


class Inbound:
    def __init__(self, fleet: Fleet, name: str, peers: PeersFile) -> None:
        self._fleet = fleet
        self._name = name
        self._peers = peers

    async def serve(self, hop: Hop) -> None:
        caller = self._caller(hop.ticket)
        agent, request = self._fleet.get(self._name), hop.request

        async def use(worker: WorkerProcess) -> None:
            await hop.pass_on(worker.channel, agent.router.issue(caller))

        slot = None
        if affinity := agent.catalogue.affinity:
            slot = affinity.slot_for_call(request.export, request.input_json.encode())
        await agent.router.call(slot, agent.revision.manifest.timeout, use)

    def _caller(self, ticket: str) -> Caller:
        """The name in a ticket picks the key, so no caller can sign as another."""
        claimed = ticket.partition("|")[0]
        key = self._peers.current().callers.get(claimed)
        if key is None:
            message = (
                f"{self._name} takes no calls from {claimed[:100]!r}. Add {self._name} to that "
                "Agent's `calls`. Kubernetes can take a minute or two to tell this pod."
            )
            raise AgentError("call_not_allowed", message, 403)
        try:
            return _checker(key).caller(ticket)
        except (AgentError, ValueError):
            message = f"The ticket is expired, or not for {self._name}. Check the nodes' clocks."
            raise AgentError("unauthenticated", message, 401) from None


@lru_cache(maxsize=1024)
def _checker(key: str) -> TicketChecker:
    return TicketChecker(key, _CLOCK_SKEW)
