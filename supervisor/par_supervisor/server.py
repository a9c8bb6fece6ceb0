"""Starts the supervisor, or takes over from an earlier one. Runs it, and takes it down in order."""

import asyncio
import contextlib
import gc
import logging
import resource
import signal
import socket
import sqlite3
import ssl
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from starlette.types import ASGIApp

from par_supervisor.agents.states import State
from par_supervisor.api.app import CheckTokenAndSize, create_api
from par_supervisor.api.dependencies import Services
from par_supervisor.api.host import Host
from par_supervisor.assembly import assemble, attach_features
from par_supervisor.core.data_folder import DataFolder
from par_supervisor.core.errors import CannotServe, storage_failure
from par_supervisor.core.folder_lock import exit_on_lost_lock, take_lock
from par_supervisor.core.handover import Handover, Part
from par_supervisor.core.settings import Settings
from par_supervisor.core.tasks import Tasks
from par_supervisor.core.tls import certificate_chain, tls_context
from par_supervisor.features.sources.feature import Sources, check_sources, shipped_agents
from par_supervisor.gateway.http import Gateway
from par_supervisor.gateway.rpc import bind_grpc, public_grpc_server
from par_supervisor.reload import foundation
from par_supervisor.reload.finishing import Ports
from par_supervisor.reload.foundation import Foundation
from par_supervisor.reload.front import Front
from par_supervisor.reload.predecessor import Predecessor
from par_supervisor.reload.reloader import Reloader
from par_supervisor.reload.sockets import CONNECTION_AGE
from par_supervisor.reload.successor import Invocation
from par_supervisor.store.audit import PAR
from par_supervisor.system.snapshot import Snapshot
from par_wire.errors import AgentError
from par_wire.http.host import HttpHost

_POLL = 0.02
_ANNOUNCE_AGAIN_AFTER = 0.5
_KEEP_ALIVE = 75
# A proxy answers 502 if we close a connection as it sends. AWS's keeps one for up to 4,000 s.
_KEEP_ALIVE_BEHIND_PROXY = 4200
log = logging.getLogger("par")


class Supervisor:
    def __init__(
        self, settings: Settings, invocation: Invocation, on_ready: Callable[[Services], None]
    ) -> None:
        self._settings = settings
        self._invocation = invocation
        self._on_ready = on_ready
        self._predecessor = Predecessor.of_this_process()
        self._foundation: Foundation | None = None
        self._reloader: Reloader | None = None
        self._tasks = Tasks()
        self._stopping = asyncio.Event()
        self._hurry = asyncio.Event()
        self._told_to_stop: set[str] = set()

    async def run(self, listener: socket.socket | None = None) -> None:
        try:
            await self._run(listener)
        except sqlite3.Error as error:
            raise CannotServe(storage_failure(error).message) from None

    async def _run(self, listener: socket.socket | None) -> None:
        loop, settings = asyncio.get_running_loop(), self._settings
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR2):
            if signal.getsignal(number) is not signal.SIG_IGN or number != signal.SIGHUP:  # nohup
                loop.add_signal_handler(number, self._on_signal, "directly", number)
        check_sources(settings.packages)
        shipped = shipped_agents(settings.bundled)
        tls = tls_context(settings)
        _raise_file_limit()
        data = DataFolder(settings.data_dir)
        if not (self._predecessor or await take_lock(data, self._stopping)):
            return
        async with contextlib.AsyncExitStack() as lasting:
            if self._predecessor is None:
                self._foundation = foundation.lay(settings, data, listener, lasting)
            async with contextlib.AsyncExitStack() as stack:
                try:
                    host, ports, sources = await self._build(data, shipped, lasting, stack)
                except BaseException as error:
                    if self._predecessor is not None:
                        self._predecessor.fail(error)
                    raise
                await self._serve(host, ports, sources, shipped, tls)
            if not (self._finishing and self._foundation and self._reloader):
                return
            if keeper := self._foundation.keeper:
                await keeper.until_par_ends()
            elif not await self._reloader.successor_served:
                raise SystemExit(1)  # The keeper may know of no later supervisor than this.

    async def _build(
        self,
        data: DataFolder,
        shipped: dict[str, Path],
        lasting: contextlib.AsyncExitStack,
        stack: contextlib.AsyncExitStack,
    ) -> tuple[Host, Ports, Sources]:
        """Nothing here may yield to the loop: no task may run until a reload has committed."""
        settings, predecessor, handover = self._settings, self._predecessor, Handover()
        snapshot = Snapshot(data, wanted=not settings.no_code_snapshot)
        if predecessor is not None:
            predecessor.receive(settings.log_format)
            on_signal = partial(self._on_signal, "by the keeper")
            self._foundation = foundation.inherit(settings, data, predecessor, on_signal, lasting)
        assert self._foundation is not None
        base = self._foundation
        services, sources = assemble(settings, base, snapshot, handover, self._tasks, stack)
        api, front = create_api(services), Front(data.sockets)
        options = {"grpc.so_reuseport": int(predecessor is not None)}
        if not settings.pod:  # A pod is never reloaded, so its clients can stay connected.
            options["grpc.max_connection_age_ms"] = int(CONNECTION_AGE * 1000)
        rpc = await public_grpc_server(settings, services.access, front, options)
        gateway = Gateway(services.access, services.fleet, CheckTokenAndSize(api, services))
        front.app = gateway
        ports = Ports(front, self._http_host(front), self._http_host(front.passed_on), rpc)
        after_drain = await stack.enter_async_context(contextlib.AsyncExitStack())
        stack.push_async_callback(self._drain, services, sources, ports)
        before_drain = await stack.enter_async_context(contextlib.AsyncExitStack())
        host = Host(services, api, gateway, rpc, [], before_drain, after_drain, handover)
        handover.add("trials", Part(busy=api.state.trials.under_way))
        attach_features(host)
        self._reloader = Reloader(host, ports, self._invocation, self._stopping)
        before_drain.push_async_callback(self._reloader.give_up)
        if predecessor is None:
            bind_grpc(rpc, settings)
            services.fleet.restore(shipped)
            return host, ports, sources
        saved = predecessor.state["parts"]
        services.fleet.restore({*shipped, *saved["agents"]})
        handover.load(saved)
        ports.listen_privately()
        bind_grpc(rpc, settings)  # Last, since clients connect to it from now on.
        services.db.commit()
        predecessor.commit(snapshot.key)
        host.on_start.append(partial(self._reloader.report_success, predecessor.state["by"]))
        return host, ports, sources

    def _http_host(self, app: ASGIApp) -> HttpHost:
        settings = self._settings
        return HttpHost(
            app,
            max_message=settings.max_body,
            lifespan=False,
            keep_alive=_KEEP_ALIVE_BEHIND_PROXY if settings.public_url else _KEEP_ALIVE,
            client_timeout=settings.client_timeout,
        )

    async def _serve(
        self,
        host: Host,
        ports: Ports,
        sources: Sources,
        shipped: dict[str, Path],
        tls: ssl.SSLContext | None,
    ) -> None:
        assert self._foundation is not None
        services = host.services
        for start in host.on_start:
            await start()
        self._tasks.start(exit_on_lost_lock(services.data))
        self._tasks.start(sources.run(shipped))
        if self._predecessor is None:
            self._tasks.start(self._report_ready(services, sources))
        await ports.rpc.start()
        await ports.http.start([self._foundation.listener], tls)
        await ports.private.start(ports.private_listeners)
        self._tasks.start(self._announce(services.data))
        gc.freeze()  # What is loaded by now stays; don't walk it at every collection.
        await self._stopping.wait()

    @property
    def _finishing(self) -> asyncio.Task[None] | None:
        return self._reloader.finishing if self._reloader else None

    async def _announce(self, data: DataFolder) -> None:
        """On a full disk, agents are served meanwhile, and this waits for room."""
        certificate, served = self._settings.tls_cert, certificate_chain(self._settings)
        while not data.announce(self._settings.local_url, certificate, served):
            await asyncio.sleep(_ANNOUNCE_AGAIN_AFTER)

    async def _report_ready(self, services: Services, sources: Sources) -> None:
        stored = [agent for agent in services.fleet.agents.values() if not agent.record.bundled]
        await sources.settled.wait()
        for agent in stored:
            while agent.state in (State.INSTALLING, State.STARTING):
                await asyncio.sleep(_POLL)
        if not self._stopping.is_set():
            services.ready.set()
            self._on_ready(services)

    def _on_signal(self, how: str, number: int) -> None:
        if self._finishing is not None:
            if self._foundation and self._foundation.keeper:
                self._foundation.keeper.pass_signal(number)
        elif number != signal.SIGUSR2:
            # A signal to the whole service comes in both ways, and counts once.
            (self._hurry if how in self._told_to_stop else self._stopping).set()
            self._told_to_stop.add(how)
        elif self._reloader is None or self._stopping.is_set():
            log.warning("PAR was not reloaded: it is starting or stopping.")
        else:
            try:
                self._reloader.begin(PAR)
            except AgentError as error:
                log.warning("%s", error.message)

    async def _drain(self, services: Services, sources: Sources, ports: Ports) -> None:
        """No worker stops until the calls in flight are done, as those may call other agents."""
        if self._finishing is not None:
            await self._finishing
            return
        http, rpc = ports.http, ports.rpc
        patience, agents = self._settings.drain_timeout, services.fleet.agents
        deadline = time.monotonic() + patience

        def left() -> float:
            return 0.0 if self._hurry.is_set() else max(0.0, deadline - time.monotonic())

        services.ready.clear()
        sources.stop()
        http.stop_accepting()
        ports.private.stop_accepting()
        # Its calls end with their workers, which say why. The second `stop` cuts this one short.
        rpc_stopped = asyncio.create_task(rpc.stop(patience + 60))
        if calls := sum(agent.router.in_flight for agent in agents.values()):
            log.info(
                "Stopping after %d calls in flight. Press Ctrl+C again to cut them off.", calls
            )
        await asyncio.sleep(_POLL)  # Requests that were just read have yet to be counted.
        while left() and any(agent.router.in_flight for agent in agents.values()):
            await asyncio.sleep(_POLL)
        await services.fleet.close(left())
        for agent in agents.values():
            agent.log.end_following()
        await asyncio.gather(http.close(), ports.private.close())
        await rpc.stop(0.5)
        await rpc_stopped


def _raise_file_limit() -> None:
    """Each call in flight holds two descriptors, and the usual soft limit is 1,024."""
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    for soft in (hard if hard > 0 else 2**20, 10240):
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (min(soft, 2**20), hard))
            return
