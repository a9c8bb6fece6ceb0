"""Calls from agents in other pods: checks the caller's ticket, and exchanges it for a local one."""

from functools import lru_cache

from par_supervisor.api.dependencies import Services
from par_supervisor.features.cluster.hop import Hop
from par_supervisor.features.cluster.peers import PeersFile
from par_supervisor.workers.worker import Worker
from par_wire.errors import AgentError
from par_wire.tickets import Caller, TicketChecker

_CLOCK_SKEW = 60.0


class Inbound:
    def __init__(self, services: Services, name: str, peers: PeersFile) -> None:
        self._services = services
        self._name = name
        self._peers = peers

    async def serve(self, hop: Hop) -> None:
        self._caller(hop.ticket)  # Now, and again once a worker is ready.
        agent, request = self._services.fleet.get(self._name), hop.request

        async def use(worker: Worker) -> None:
            await hop.pass_on(worker.client.channel, agent.tickets.issue(self._caller(hop.ticket)))

        slot = await agent.catalogue.slot_for_input(request.export, request.input_json.encode())
        await agent.router.call(slot, use)

    def _caller(self, ticket: str) -> Caller:
        """The name in a ticket picks the key, so no caller can sign as another."""
        claimed = ticket.partition("|")[0]
        keys = self._peers.current().callers
        self._services.access.policy.check_peer(claimed, self._name, keys)
        try:
            return _checker(keys[claimed]).caller(ticket)
        except (AgentError, ValueError):
            message = f"The ticket is expired, or not for {self._name}. Check the nodes' clocks."
            raise AgentError("unauthenticated", message, 401) from None


@lru_cache(maxsize=1024)
def _checker(key: str) -> TicketChecker:
    return TicketChecker(key, _CLOCK_SKEW)
