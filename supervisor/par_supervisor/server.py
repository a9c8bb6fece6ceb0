"""Puts the supervisor together, runs it, and takes it down in order."""

import asyncio
import contextlib
import gc
import logging
import os
import resource
import signal
import socket
import sqlite3
import ssl
import sys
import time
from collections.abc import Callable

import grpc

from apkg_tools.errors import PackageError
from par_supervisor.agents.collector import Collector
from par_supervisor.agents.fleet import Fleet
from par_supervisor.agents.installs import answer_installs
from par_supervisor.agents.states import State
from par_supervisor.agents.status import StatusReporter
from par_supervisor.api.app import CheckTokenAndSize, create_api
from par_supervisor.api.dependencies import Services
from par_supervisor.api.host import Host
from par_supervisor.auth.access import Access
from par_supervisor.bodies.memory import BODY_MEMORY
from par_supervisor.bodies.offload import helper_processes
from par_supervisor.core.data_folder import DataFolder
from par_supervisor.core.errors import CannotServe, storage_failure
from par_supervisor.core.folder_lock import exit_on_lost_lock, take_lock
from par_supervisor.core.settings import Settings, authority
from par_supervisor.core.tasks import Tasks
from par_supervisor.environments.cache import Environments
from par_supervisor.environments.on_demand.cache import OnDemandEnvironments
from par_supervisor.features.backup import feature as backup
from par_supervisor.features.cluster import feature as cluster
from par_supervisor.features.dashboard import feature as dashboard
from par_supervisor.features.models import feature as models
from par_supervisor.features.observability import feature as observability
from par_supervisor.features.protocols import feature as protocols
from par_supervisor.features.runs import feature as runs
from par_supervisor.features.sources.feature import Sources, check_sources, shipped_agents
from par_supervisor.gateway.directory import answer_lookups
from par_supervisor.gateway.http import Gateway
from par_supervisor.gateway.rpc import public_grpc_server
from par_supervisor.packages.store import PackageStore
from par_supervisor.store.agents import AgentStore
from par_supervisor.store.checks import check_before_serving
from par_supervisor.store.database import open_database
from par_supervisor.store.monitor import StoreMonitor
from par_supervisor.store.secrets import open_secrets
from par_supervisor.store.secrets_key import Keys
from par_supervisor.store.tokens import TokenStore
from par_supervisor.store.writer import Writer
from par_supervisor.system.jobs import Jobs
from par_supervisor.system.limits import Limiter
from par_supervisor.system.marks import Marks
from par_supervisor.system.reaper import Reaper
from par_supervisor.system.snapshot import Snapshot
from par_supervisor.workers.launcher import Launcher
from par_supervisor.workers.network import Networks
from par_supervisor.workers.spawner import InterpreterSpawner, Spawner
from par_supervisor.workers.template import ForkSpawner
from par_wire.http.host import HttpHost, listen
from par_wire.models.ledger import Ledger
from par_worker.sandbox.broker import Broker

# The kinds of worker. The first that suits an agent is used.
SPAWNERS: list[type[Spawner]] = [InterpreterSpawner]
if sys.platform == "linux":  # Elsewhere, a fork is unsafe once system libraries are loaded.
    SPAWNERS.insert(0, ForkSpawner)
_SHORTEST_ADMIN_TOKEN = 8
_POLL = 0.02
_ANNOUNCE_AGAIN_AFTER = 0.5
_KEEP_ALIVE = 75
# A proxy answers 502 if we close a connection as it sends. AWS's keeps one for up to 4,000 s.
_KEEP_ALIVE_BEHIND_PROXY = 4200
log = logging.getLogger("par")


class Supervisor:
    def __init__(self, settings: Settings, on_ready: Callable[[Services], None]) -> None:
        self._settings = settings
        self._on_ready = on_ready
        self._tasks = Tasks()
        self._stopping = asyncio.Event()
        self._hurry = asyncio.Event()

    async def run(self) -> None:
        try:
            await self._serve()
        except sqlite3.Error as error:
            raise CannotServe(storage_failure(error).message) from None

    async def _serve(self) -> None:
        loop = asyncio.get_running_loop()
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            if signal.getsignal(number) is not signal.SIG_IGN or number != signal.SIGHUP:  # nohup
                loop.add_signal_handler(number, self._on_signal)
        settings = self._settings
        check_sources(settings.packages)
        shipped = shipped_agents(settings.bundled)
        tls = _tls_context(settings)
        async with contextlib.AsyncExitStack() as stack:
            data = DataFolder(settings.data_dir)
            if not await take_lock(data, self._stopping):
                return
            listener = stack.enter_context(_listen(settings))
            services, sources = self._assemble(data, stack)
            rpc = await public_grpc_server(settings, services.access)
            api = create_api(services)
            gateway = Gateway(services.access, services.fleet, CheckTokenAndSize(api, services))
            keep_alive = _KEEP_ALIVE_BEHIND_PROXY if settings.public_url else _KEEP_ALIVE
            http = HttpHost(
                gateway,
                max_message=settings.max_body,
                lifespan=False,
                keep_alive=keep_alive,
                client_timeout=settings.client_timeout,
            )
            after_drain = await stack.enter_async_context(contextlib.AsyncExitStack())
            stack.push_async_callback(self._drain, services, sources, http, rpc)
            before_drain = await stack.enter_async_context(contextlib.AsyncExitStack())
            host = Host(services, api, gateway, rpc, [], before_drain, after_drain)
            _attach_features(host)
            services.fleet.restore(shipped)
            for start in host.on_start:
                await start()
            self._tasks.start(exit_on_lost_lock(data))
            self._tasks.start(sources.run(shipped))
            self._tasks.start(self._report_ready(services, sources))
            await rpc.start()
            await http.start([listener], tls)
            self._tasks.start(self._announce(data))
            gc.freeze()  # What is loaded by now stays; don't walk it at every collection.
            await self._stopping.wait()

    def _assemble(
        self, data: DataFolder, stack: contextlib.AsyncExitStack
    ) -> tuple[Services, Sources]:
        """Build the services. The stack takes them down again, last first."""
        settings = self._settings
        _raise_file_limit()
        marks = Marks(data.identity())
        marks.kill_all()
        check_before_serving(data)
        keys = Keys.read(data, settings.secrets_key_file)
        data.prepare()
        stack.callback(data.clean_up)
        db = stack.enter_context(contextlib.closing(open_database(data.database)))
        secrets_key = open_secrets(db, data, keys)
        db.execute("PRAGMA query_only = ON")  # A write on the loop would wait for an fsync.
        monitor = StoreMonitor(data, db)
        stack.push_async_callback(monitor.close)  # After the writer's last commit.
        writer = Writer(data.database)
        stack.push_async_callback(writer.close)
        reaper = stack.enter_context(contextlib.closing(Reaper()))
        stack.callback(marks.kill_all)
        snapshot = Snapshot(data, wanted=not settings.no_code_snapshot)
        stack.enter_context(helper_processes(reaper))
        BODY_MEMORY.limit = max(settings.max_body_memory, settings.max_body)
        limiter = Limiter(f"{data.identity():08x}")
        stack.push_async_callback(limiter.close)
        limiter.start()
        broker = stack.enter_context(contextlib.closing(Broker(str(data.sockets / "broker"))))
        spawners = [stack.enter_context(contextlib.closing(kind(reaper))) for kind in SPAWNERS]
        stack.push_async_callback(self._tasks.close)
        self._tasks.start(snapshot.run(reaper))

        jobs = Jobs(settings, data, reaper, limiter, marks, broker)
        try:
            packages = PackageStore(settings, data, reaper, jobs, self._tasks)
        except PackageError as error:
            raise CannotServe(f"--trust-key: {error}") from None
        environments = Environments(settings, data, reaper, jobs)
        networks = Networks(settings, broker)
        launcher = Launcher(
            settings, data, packages, environments, spawners, limiter, marks, networks
        )
        store = AgentStore(db, writer, secrets_key)
        fleet = Fleet(settings, data, store, Ledger(db), packages, launcher)
        fleet.listeners.append(monitor.note_change)
        self._tasks.start(Collector(fleet, environments, monitor).run())
        tokens = TokenStore(db, writer, _admin_token(data), data.local_token)
        access = Access(settings, tokens, fleet)
        answer_lookups(fleet, access.policy)
        # With jobs of their own, so that they never keep a deploy waiting.
        own_jobs = Jobs(settings, data, reaper, limiter, marks, broker)
        answer_installs(fleet, OnDemandEnvironments(settings, data, reaper, own_jobs, self._tasks))
        status = StatusReporter(fleet, limiter.mechanisms)
        services = Services(
            settings, data, db, writer, fleet, tokens, access, status, asyncio.Event(), reaper
        )
        return services, Sources(settings, data, packages, fleet)

    async def _announce(self, data: DataFolder) -> None:
        """On a full disk, agents are served meanwhile, and this waits for room."""
        while not data.announce(self._settings.local_url, self._settings.tls_cert):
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

    def _on_signal(self) -> None:
        (self._hurry if self._stopping.is_set() else self._stopping).set()

    async def _drain(
        self, services: Services, sources: Sources, http: HttpHost, rpc: grpc.aio.Server
    ) -> None:
        """No worker stops until the calls in flight are done, as those may call other agents."""
        patience, agents = self._settings.drain_timeout, services.fleet.agents
        deadline = time.monotonic() + patience

        def left() -> float:
            return 0.0 if self._hurry.is_set() else max(0.0, deadline - time.monotonic())

        services.ready.clear()
        sources.stop()
        http.stop_accepting()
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
        await http.close()
        await rpc.stop(0.5)
        await rpc_stopped


def _attach_features(host: Host) -> None:
    run_service = runs.attach(host)
    protocols.attach(host, run_service)
    observability.attach(host, run_service)
    models.attach(host, run_service)
    backup.attach(host)
    cluster.attach(host)
    dashboard.attach(host)


def _listen(settings: Settings) -> socket.socket:
    try:
        return listen(settings.host, settings.port)
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
        address = authority(settings.host, settings.port)
        raise CannotServe(
            f"Can't listen on {address}: {reason}. Choose another --port or --host."
        ) from None


def _tls_context(settings: Settings) -> ssl.SSLContext | None:
    if settings.tls_cert is None:
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(settings.tls_cert, settings.tls_key, password=b"")
    except OSError as error:
        raise CannotServe(
            f"--tls-cert and --tls-key must be a matching, unencrypted PEM pair: {error}"
        ) from None
    return context


def _admin_token(data: DataFolder) -> str:
    given = os.environ.get("PAR_ADMIN_TOKEN", "").strip()
    if given and (len(given) < _SHORTEST_ADMIN_TOKEN or " " in given):
        raise CannotServe(
            f"PAR_ADMIN_TOKEN needs {_SHORTEST_ADMIN_TOKEN} characters or more, and no space. "
            "Make one with: openssl rand -hex 32"
        )
    return given or data.load_admin_token()


def _raise_file_limit() -> None:
    """Each call in flight holds two descriptors, and the usual soft limit is 1,024."""
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    for soft in (hard if hard > 0 else 2**20, 10240):
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (min(soft, 2**20), hard))
            return
