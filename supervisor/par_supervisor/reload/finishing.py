"""An old supervisor's last work: the calls and connections that it had at the reload."""

import asyncio
import contextlib
import socket
import time
from dataclasses import dataclass, field
from pathlib import Path

import grpc

from par_supervisor.api.host import Host
from par_supervisor.reload.carried import calls_by_mark
from par_supervisor.reload.front import Front
from par_supervisor.reload.messages import Carrying
from par_supervisor.reload.sockets import CONNECTION_AGE, has_clients, leave_port
from par_wire.errors import AgentError, cut_off
from par_wire.http.host import HttpHost
from par_wire.link import Link

_INTERVAL = 0.1
# Once a further reload has followed, a keep-alive connection that is idle for this long is closed.
# It is not 5 s, when httpx may still send on one.
_IDLE_CONNECTION = 8.0
# gRPC calls get as long as HTTP's: the last `stop` cuts the first one short.
_NO_LIMIT = 10**8


@dataclass
class Ports:
    front: Front
    http: HttpHost
    private: HttpHost  # For what earlier supervisors pass on.
    rpc: grpc.aio.Server
    private_listeners: list[socket.socket] = field(default_factory=list)

    def listen_privately(self) -> None:
        http, rpc = map(self.front.private_socket, ("http", "grpc"))
        Path(http).unlink(missing_ok=True)
        self.private_listeners.append(socket.create_server(http, family=socket.AF_UNIX))
        self.rpc.add_insecure_port(f"unix:{rpc}")


async def finish_calls(
    host: Host, ports: Ports, end: socket.socket, heard: asyncio.Future[bool]
) -> None:
    """Returns once no client is left, or PAR has stopped. `heard` says if the new one served."""
    settings, link = host.services.settings, Link(trusts=True)
    port = settings.public_grpc_port
    addresses: list[int | str] = [
        settings.port,
        port,
        *map(ports.front.private_socket, ("http", "grpc")),
    ]
    try:
        await link.open(end)
        await leave_port(port)
        began, rpc_stopped = time.monotonic(), None
        with contextlib.suppress(AgentError):  # The link has closed.
            while True:
                is_latest = await _report(host, link)
                if not heard.done():
                    heard.set_result(True)
                for part in host.handover.parts.values():
                    part.refresh()
                if not is_latest:
                    ports.http.close_idle(_IDLE_CONNECTION)
                age = time.monotonic() - began
                if rpc_stopped is None and age > 2 * CONNECTION_AGE:
                    rpc_stopped = asyncio.create_task(ports.rpc.stop(_NO_LIMIT))
                if age > settings.upgrade_timeout and _end_streams(host, age):
                    break
                in_use = ports.http.in_use or ports.private.in_use
                if not (in_use or has_clients(addresses)):
                    await _report(host, link)
                    break
                await asyncio.sleep(_INTERVAL)
    finally:
        if not heard.done():
            heard.set_result(False)
        link.close()
        for agent in host.services.fleet.agents.values():
            agent.log.end_following()
        await asyncio.gather(ports.http.close(), ports.private.close(), ports.rpc.stop(0.5))
        Path(ports.front.private_socket("http")).unlink(missing_ok=True)


async def _report(host: Host, link: Link) -> bool:
    """Say what we carry, and end whatever the present policy refuses."""
    fleet, grants = host.services.fleet, list(host.services.access.grants)
    checks = list(dict.fromkeys(grant.question for grant in grants))
    reports = {name: it for name, part in host.handover.parts.items() if (it := part.report())}
    verdicts = await link.ask(Carrying(calls_by_mark(fleet), list(map(list, checks)), reports))
    refusals = dict(zip(checks, verdicts.refusals, strict=True))
    for grant in host.services.access.grants.intersection(grants):
        if refusal := refusals[grant.question]:
            grant.interrupt(AgentError(*refusal))
    return verdicts.is_latest


def _end_streams(host: Host, age: float) -> bool:
    """As after an upgrade, any call still has its whole timeout. True once that has passed too."""
    workers = host.services.fleet.shared.launcher.workers.values()
    if any(w.client.calls and age < w.revision.manifest.timeout for w in workers):
        return False
    for grant in host.services.access.grants:
        grant.interrupt(
            cut_off("replaced", "PAR was reloaded, and the time for old streams ran out")
        )
    return True
