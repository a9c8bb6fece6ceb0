"""Builds the supervisor's services, and attaches its features."""

import asyncio
import contextlib
import os
import sys

from apkg_tools.errors import PackageError
from par_supervisor.agents.collector import Collector
from par_supervisor.agents.fleet import Fleet
from par_supervisor.agents.handover import FleetHandover
from par_supervisor.agents.installs import answer_installs
from par_supervisor.agents.status import StatusReporter
from par_supervisor.api.dependencies import Services
from par_supervisor.api.host import Host
from par_supervisor.auth.access import Access
from par_supervisor.bodies.memory import BODY_MEMORY
from par_supervisor.bodies.offload import helper_processes
from par_supervisor.core.data_folder import DataFolder
from par_supervisor.core.errors import CannotServe
from par_supervisor.core.handover import Handover, Part
from par_supervisor.core.settings import Settings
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
from par_supervisor.features.sources.feature import Sources
from par_supervisor.gateway.directory import answer_lookups
from par_supervisor.packages.store import PackageStore
from par_supervisor.reload.foundation import Foundation
from par_supervisor.store.agents import AgentStore
from par_supervisor.store.database import open_database
from par_supervisor.store.monitor import StoreMonitor
from par_supervisor.store.secrets import key_in_force, open_secrets
from par_supervisor.store.tokens import TokenStore
from par_supervisor.store.writer import Writer
from par_supervisor.system.jobs import Jobs
from par_supervisor.system.snapshot import Snapshot
from par_supervisor.workers.launcher import Launcher
from par_supervisor.workers.network import Networks
from par_supervisor.workers.spawner import InterpreterSpawner, Spawner
from par_supervisor.workers.template import ForkSpawner
from par_wire.models.ledger import Ledger

# The kinds of worker. The first that suits an agent is used.
SPAWNERS: list[type[Spawner]] = [InterpreterSpawner]
if sys.platform == "linux":  # Elsewhere, a fork is unsafe once system libraries are loaded.
    SPAWNERS.insert(0, ForkSpawner)
_SHORTEST_ADMIN_TOKEN = 8


def assemble(
    settings: Settings,
    foundation: Foundation,
    snapshot: Snapshot,
    handover: Handover,
    tasks: Tasks,
    stack: contextlib.AsyncExitStack,
) -> tuple[Services, Sources]:
    """The stack takes them down again, last first. In a reload, migrations are left uncommitted."""
    data, marks, reaper = foundation.data, foundation.marks, foundation.reaper
    limiter, broker, is_first = foundation.limiter, foundation.broker, foundation.keeper is not None
    db = stack.enter_context(contextlib.closing(open_database(data.database, commit=is_first)))
    secrets_key = (open_secrets if is_first else key_in_force)(db, data, foundation.keys)
    db.execute("PRAGMA query_only = ON")  # A write on the loop would wait for an fsync.
    monitor = StoreMonitor(data, db)
    stack.push_async_callback(monitor.close)  # After the writer's last commit.
    writer = Writer(data.database, migrate=False)
    stack.push_async_callback(writer.close)
    stack.enter_context(helper_processes(reaper))
    BODY_MEMORY.limit = max(settings.max_body_memory, settings.max_body)
    limiter.start()
    spawners = [stack.enter_context(contextlib.closing(kind(reaper))) for kind in SPAWNERS]
    stack.push_async_callback(tasks.close)
    tasks.start(snapshot.run(reaper))

    jobs = Jobs(settings, data, reaper, limiter, marks, broker)
    try:
        packages = PackageStore(settings, data, reaper, jobs, tasks)
    except PackageError as error:
        raise CannotServe(f"--trust-key: {error}") from None
    environments = Environments(settings, data, reaper, jobs)
    networks = Networks(settings, broker)
    launcher = Launcher(settings, data, packages, environments, spawners, limiter, marks, networks)
    launcher.code = snapshot.key
    stack.push_async_callback(launcher.templates.close)
    store = AgentStore(db, writer, secrets_key)
    fleet = Fleet(settings, data, store, Ledger(db), packages, launcher)
    fleet.listeners.append(monitor.note_change)
    tasks.start(Collector(fleet, environments, monitor).run())
    tokens = TokenStore(db, writer, _admin_token(data), data.local_token)
    access = Access(settings, tokens, fleet)
    answer_lookups(fleet, access.policy)
    # With jobs of their own, so that they never keep a deploy waiting.
    own_jobs = Jobs(settings, data, reaper, limiter, marks, broker)
    answer_installs(fleet, OnDemandEnvironments(settings, data, reaper, own_jobs, tasks))
    status = StatusReporter(fleet, limiter.mechanisms)
    services = Services(
        settings, data, db, writer, fleet, tokens, access, status, asyncio.Event(), reaper
    )
    handover.add("foundation", Part(save=foundation.save))
    handover.add("keeper", foundation.link_to_keeper)
    handover.add(
        "store",
        Part(unsettled=lambda: None if writer.is_idle else "the disk", release=writer.release),
    )
    handover.add("stamp", Part(release=monitor.stop))
    handover.add("rates", Part(save=access.rates.save, load=access.rates.load))
    handover.add("agents", FleetHandover(fleet).part())
    handover.add("templates", launcher.templates.part())
    sources = Sources(settings, data, packages, fleet)
    handover.add("sources", Part(save=sources.save, load=sources.load))
    return services, sources


def attach_features(host: Host) -> None:
    run_service = runs.attach(host)
    protocols.attach(host, run_service)
    observability.attach(host, run_service)
    models.attach(host, run_service)
    backup.attach(host)
    cluster.attach(host)
    dashboard.attach(host)


def _admin_token(data: DataFolder) -> str:
    given = os.environ.get("PAR_ADMIN_TOKEN", "").strip()
    if given and (len(given) < _SHORTEST_ADMIN_TOKEN or " " in given):
        raise CannotServe(
            f"PAR_ADMIN_TOKEN needs {_SHORTEST_ADMIN_TOKEN} characters or more, and no space. "
            "Make one with: openssl rand -hex 32"
        )
    return given or data.load_admin_token()
