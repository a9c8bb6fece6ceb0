"""`ctx.call` from a pod. To a worker, every other agent is at one local socket."""

from par_supervisor.api.dependencies import Services
from par_supervisor.features.cluster.hop import Hop
from par_supervisor.features.cluster.peers import Callee, PeersFile
from par_supervisor.features.cluster.replicas import Replicas
from par_supervisor.workers.worker import Worker
from par_wire import tickets
from par_wire.errors import AgentError
from par_wire.messages import Destination, Route
from par_wire.tickets import Caller


class Outbound:
    def __init__(self, services: Services, peers: PeersFile) -> None:
        self.socket = str(services.data.sockets / "agents" / "cluster.grpc")
        self._services = services
        self._peers = peers
        self._replicas: dict[tuple[str, int], Replicas] = {}

    async def route(self, worker: Worker, asked: Route) -> Destination:
        """The worker gets a ticket for this one callee, and never the key that signed it."""
        own, policy = worker.revision.manifest, self._services.access.policy
        policy.check_agent_call(own.name, asked.principal, asked.agent, own.calls)
        ticket = tickets.issue(self._callee(asked.agent).key, Caller(own.name, asked.principal))
        return Destination(ticket, [self.socket])

    async def relay(self, hop: Hop) -> None:
        """The callee's pod checks the ticket's signature. This one knows if it still holds."""
        access, name = self._services.access, hop.request.agent
        caller, callee = tickets.claims(hop.ticket)[0], self._callee(name)
        place = callee.host, callee.port
        if place not in self._replicas:
            self._replicas[place] = Replicas(*place)
        with access.grant(access.policy.check_agent_call, caller.agent, caller.principal, name):
            await self._replicas[place].send(hop, self._services.settings.wait_timeout)

    async def close(self) -> None:
        for replicas in self._replicas.values():
            await replicas.close()

    def _callee(self, name: str) -> Callee:
        if callee := self._peers.current().callees.get(name):
            return callee
        message = (
            f"This pod knows no Agent {name[:100]!r}. See: kubectl get agents. "
            "Kubernetes can take a minute or two to tell it of a new one."
        )
        raise AgentError("unknown_agent", message, 404)
