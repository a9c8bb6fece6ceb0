"""Gives each worker its view of the network, which the broker enforces."""

import asyncio
import contextlib
import socket
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass

from apkg_tools.manifest import Manifest
from apkg_tools.manifest.network import parse_host
from par_supervisor.core.errors import StartFailed
from par_supervisor.core.settings import Settings
from par_supervisor.store.revision import Revision
from par_supervisor.workers.logs import AgentLog
from par_supervisor.workers.refusals import RefusalLog
from par_wire.spec import GRPC_PORT_OFFSET, WorkerSpec
from par_worker import sandbox
from par_worker.sandbox.broker import Allowed, Broker, Network, Rules, is_private_block

_RETRY_SECONDS = 0.005
# Every program's $PORT. It hides the machine's own port of that number, so it is an unusual one.
_PROGRAM_PORT = 4717


def private_ports(manifest: Manifest) -> list[int]:
    """The ports that its programs bind, and that only PAR and they may reach."""
    if not manifest.serves_itself:
        return []
    port = manifest.port or _PROGRAM_PORT
    has_grpc = manifest.main or any(export.service for export in manifest.exports)
    return [port, port + GRPC_PORT_OFFSET] if has_grpc else [port]


def _hidden_ports(manifest: Manifest) -> list[int]:
    private = private_ports(manifest)
    return [] if private and sandbox.private_port_gap() else private


def program_port(manifest: Manifest, take_port: Callable[[], int]) -> int | None:
    """Where its program is to listen. Only a port that is not private must be a free one."""
    if not manifest.serves_itself:
        return None
    return take_port() if sandbox.private_port_gap() else private_ports(manifest)[0]


def open_port_warning(manifest: Manifest) -> str | None:
    if not (manifest.serves_itself and (gap := sandbox.private_port_gap())):
        return None
    return (
        "Its program's port can't be made private here, so any process on this machine can call "
        f"it with no token. {gap}"
    )


def private_address_warning(revision: Revision) -> str | None:
    """Names the entries by which a package itself asks for this machine or its private network."""
    manifest = revision.manifest
    if isinstance(manifest.network, bool) or revision.operator_set_network:
        return None
    private = [
        str(host)
        for host in map(parse_host, manifest.network)
        if not isinstance(host.where, str) and is_private_block(host.where)
    ]
    if not private:
        return None
    return (
        f"Its package's `network` reaches private addresses: {', '.join(private)}. To confirm or "
        f"change that, set the list yourself: par-supervisor config set {manifest.name} network=..."
    )


@dataclass
class WorkerNetwork:
    mark: int
    routed: bool
    """Whether the broker makes all its connections."""
    sealed: bool
    """Whether it has no way out but those that the broker makes."""
    view: Network
    refusals: RefusalLog

    async def connect(self, port: int) -> socket.socket:
        """A non-blocking connection to what the worker's tree knows as this port of loopback."""
        private = self.view.declared.get(port)
        while True:
            with contextlib.ExitStack() as unless_connected:
                client = unless_connected.enter_context(socket.socket())
                client.setblocking(False)
                with contextlib.suppress(BlockingIOError):  # Its queue of connections is full.
                    if private:
                        private.connect(client, 0)
                    else:
                        await asyncio.get_running_loop().sock_connect(client, ("127.0.0.1", port))
                    unless_connected.pop_all()
                    return client
            await asyncio.sleep(_RETRY_SECONDS)


class Networks:
    def __init__(self, settings: Settings, broker: Broker) -> None:
        # Each gives the ports of 127.0.0.1 on which PAR serves an agent, whatever its `network`.
        self.services: list[Callable[[Manifest], Collection[int]]] = []
        self.broker = broker
        self._settings = settings

    def check(self, manifest: Manifest) -> None:
        """Refuse an agent whose `network` this machine can't enforce."""
        self._check_program_port(manifest)
        if isinstance(manifest.network, list):
            problem = "can't hold an agent to the hosts in `network`"
        elif not manifest.network and self._services_of(manifest):
            problem = "can't let an agent with `network: false` reach PAR's services alone"
        else:
            return
        if gap := sandbox.network_gap():
            fix = "To run it with the whole network, deploy it with --set network=true."
            raise StartFailed(f"This machine {problem}. {gap} {fix}")

    @contextlib.contextmanager
    def open(self, revision: Revision, spec: WorkerSpec, log: AgentLog) -> Iterator[WorkerNetwork]:
        """Have the broker know this worker while the block runs."""
        manifest = revision.manifest
        self.check(manifest)
        private = _hidden_ports(manifest)
        own = [spec.http_port, *([spec.inner_port] if spec.inner_port else [])]
        public = {port + offset for port in own for offset in (0, GRPC_PORT_OFFSET)} - {*private}
        rules, services = self._rules(revision), self._services_of(manifest)
        refusals = RefusalLog(log, manifest, in_pod=self._settings.pod is not None)
        view = Network(rules, refusals.report, private=private, public=public, services=services)
        with self.broker.serving(spec.mark, view):
            yield WorkerNetwork(spec.mark, spec.routed, spec.sealed, view, refusals)

    def mode(self, revision: Revision) -> tuple[bool, bool]:
        """Whether its workers are routed, and whether they are sealed."""
        manifest, rules = revision.manifest, self._rules(revision)
        sealed = not rules.everything or bool(rules.denied)
        # With all of the network or none, the kernel needs no help.
        has_some = bool(manifest.network or self._services_of(manifest))
        return bool(_hidden_ports(manifest)) or (sealed and has_some), sealed

    def narrow(self, network: WorkerNetwork, revision: Revision) -> None:
        """Hold an old worker's next connections to a newer revision's rules, if it can be held."""
        if network.sealed:
            self.broker.set_rules(network.mark, self._rules(revision))
            network.refusals.narrowed(revision.manifest)

    def _check_program_port(self, manifest: Manifest) -> None:
        if not (manifest.serves_itself and (gap := sandbox.private_port_gap())):
            return
        if manifest.port:
            # An upgrade would take the old version's answers for the new one's.
            fix = "Have the program listen on $PORT, and remove `port`."
        elif manifest.network is not True:
            fix = "To run it with an open port, deploy it with --set network=true."
        elif self._settings.isolation == "strict":
            fix = "--isolation strict allows no port that takes calls with no token."
        else:
            return
        raise StartFailed(f"This machine can't give the program a private port. {gap} {fix}")

    def _services_of(self, manifest: Manifest) -> list[int]:
        return [port for service in self.services for port in service(manifest)]

    def _rules(self, revision: Revision) -> Rules:
        network, denied = revision.manifest.network, self._settings.deny_network
        if isinstance(network, bool):
            return Rules(everything=network, denied=denied)
        allowed = [Allowed(host.where, host.ports) for host in map(parse_host, network)]
        return Rules(allowed=allowed, trusted=revision.operator_set_network, denied=denied)
