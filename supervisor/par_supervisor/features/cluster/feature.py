"""Plugs a supervisor that serves one `Agent` into its cluster. Does nothing without `--pod`."""

import asyncio
import signal
from pathlib import Path

from fastapi import Depends

from par_supervisor.agents.states import State
from par_supervisor.api.dependencies import require_admin
from par_supervisor.api.host import Host
from par_supervisor.core.errors import CannotServe
from par_supervisor.core.pod import Pod
from par_supervisor.core.settings import authority
from par_supervisor.core.tasks import Tasks
from par_supervisor.features.cluster.guard import Guard
from par_supervisor.features.cluster.hop import hop_server
from par_supervisor.features.cluster.inbound import Inbound
from par_supervisor.features.cluster.outbound import Outbound
from par_supervisor.features.cluster.peers import PeersFile
from par_supervisor.features.cluster.upgrades import Upgrades
from par_wire.messages import Route


def attach(host: Host) -> None:
    if pod := host.services.settings.pod:
        _Member(host, pod).attach()


class _Member:
    """Relays calls to and from other pods, and ends this one if its agent can't serve."""

    def __init__(self, host: Host, pod: Pod) -> None:
        self._host = host
        self._pod = pod
        self._settings, self._fleet = host.services.settings, host.services.fleet
        peers = PeersFile(pod.peers_file)
        self._outbound = Outbound(host.services, peers)
        self._relay = hop_server(self._outbound.relay, self._settings.max_body)
        inbound = Inbound(host.services, pod.agent, peers)
        self._peer_server = hop_server(inbound.serve, self._settings.max_body)
        self._upgrades = Upgrades(host.services, pod)
        self._tasks = Tasks()
        self._is_serving = False
        self._failure: str | None = None

    def attach(self) -> None:
        host = self._host
        self._fleet.answer(Route, self._outbound.route)
        host.api.add_middleware(Guard, self._pod, lambda: self._is_serving)
        host.api.get("/v1/release", dependencies=[Depends(require_admin)])(self._upgrades.status)
        self._relay.add_insecure_port(f"unix:{self._outbound.socket}")
        host.on_start.append(self._relay.start)
        host.before_drain.push_async_callback(self._begin_leaving)
        host.after_drain.push_async_callback(self._leave)
        self._tasks.start(self._serve_until_failed())

    async def _serve_until_failed(self) -> None:
        """A pod that can't serve exits, so that Kubernetes shows why and tries again."""
        changed = asyncio.Event()
        self._fleet.listeners.append(lambda _: changed.set())
        await self._host.services.ready.wait()
        self._failure = self._fault() or await self._listen_for_peers()
        if self._failure is None and self._pod.release_folder:
            self._tasks.start(self._upgrades.follow(Path(self._pod.release_folder)))
        while self._failure is None:
            self._is_serving = True
            await changed.wait()
            changed.clear()
            self._failure = self._fault()
        self._is_serving = False
        signal.raise_signal(signal.SIGTERM)

    def _fault(self) -> str | None:
        agent = self._fleet.agents.get(self._pod.agent)
        # With a lasting data folder, an earlier version is there to serve. It must not stand in.
        if agent and (self._is_serving or agent.record.package.digest == self._pod.digest):
            return (agent.last_error or "It failed.") if agent.state is State.FAILED else None
        return (agent and agent.last_error) or "Its package was skipped, for the reason above."

    async def _listen_for_peers(self) -> str | None:
        address = authority(self._settings.host, self._pod.peer_port)
        try:
            self._peer_server.add_insecure_port(address)
        except RuntimeError:
            return f"Can't listen on {address} for other agents' calls. Keep that port free."
        await self._peer_server.start()
        return None

    async def _begin_leaving(self) -> None:
        await self._tasks.close()
        self._tasks.start(self._peer_server.stop(self._settings.drain_timeout + 1))

    async def _leave(self) -> None:
        await self._peer_server.stop(0.5)
        await self._relay.stop(0.5)
        await self._outbound.close()
        await self._tasks.wait()
        if self._failure:
            raise CannotServe(f"{self._pod.agent} can't serve. {self._failure}")
