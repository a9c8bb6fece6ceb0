"""Takes one worker from a revision to ready: its files, ports, limits and instructions."""

import contextlib
import errno
import os
import stat
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from par_supervisor.core.data_folder import DataFolder
from par_supervisor.core.errors import StartFailed, storage_failure
from par_supervisor.core.settings import Settings
from par_supervisor.core.shortage import disk_full, no_worker, shortage_behind
from par_supervisor.environments.cache import Environments
from par_supervisor.environments.environment import Environment
from par_supervisor.packages.store import PackageStore
from par_supervisor.store.revision import Revision
from par_supervisor.system.limits import Limiter
from par_supervisor.system.marks import Marks
from par_supervisor.system.ports import Ports
from par_supervisor.workers.client import Client
from par_supervisor.workers.folders import Folders
from par_supervisor.workers.logs import AgentLog
from par_supervisor.workers.model_access import ModelKeys
from par_supervisor.workers.network import Networks
from par_supervisor.workers.output import OutputReader
from par_supervisor.workers.process import Process
from par_supervisor.workers.spawner import Child, Spawner
from par_supervisor.workers.specs import Specs
from par_supervisor.workers.templates.plan import Plan
from par_supervisor.workers.templates.pool import Templates
from par_supervisor.workers.templates.template import Means, Unusable
from par_supervisor.workers.variables import check_variables
from par_supervisor.workers.worker import Worker
from par_wire.errors import AgentError, unavailable
from par_wire.link import Handlers
from par_wire.messages import Message
from par_wire.redaction import Redactor
from par_wire.spec import (
    EXIT_LOAD_FAILED,
    EXIT_PORT_TAKEN,
    grpc_socket,
    http_socket,
)

_PORT_ATTEMPTS = 10
_TIME_TO_EXPLAIN = 10.0
_LITTLE_SPACE = 2**20
_FEW_INODES = 16
_FAILED_AS_FORK = "it failed to start as a fork"


@dataclass(frozen=True)
class Launch:
    """What the agent gives to each worker that it launches."""

    revision: Revision
    log: AgentLog
    ticket_key: str
    prewarm: bool = False  # Whether a template is made for it before its next start needs one.
    earlier: bool = False  # An earlier version, which leaves the agent's template as it is.


@dataclass
class Launcher:
    settings: Settings
    data: DataFolder
    packages: PackageStore
    environments: Environments
    spawners: Sequence[Spawner]
    limiter: Limiter
    marks: Marks
    networks: Networks

    def __post_init__(self) -> None:
        # What a worker may ask of the supervisor. Each handler takes the worker, then the message.
        self.handlers: dict[type[Message[Any]], Callable[[Worker, Any], Awaitable[Any]]] = {}
        self.model_keys = ModelKeys()
        self.ports = Ports(self.settings)
        self.peer_sockets = self.data.sockets / "agents"
        self.peer_sockets.mkdir(exist_ok=True)
        self._specs = Specs(self.settings, self.data, self.ports, self.model_keys)
        reaper, broker = self.spawners[0].reaper, self.networks.broker
        means = Means(self.data, reaper, self.limiter, self.marks, broker, self.peer_sockets)
        self.templates = Templates(self.settings, means, self.packages, self.networks)
        self.workers: dict[int, Worker] = {}  # By mark, from each one's start until its end.
        self.code = ""  # The key of the installed code.
        self.starting = 0  # Installs and launches under way.
        self.released = False  # After a reload, only the successor starts workers.

    async def install(self, revision: Revision, progress: Callable[[str], None]) -> Environment:
        """Make sure that its code and its dependencies are on disk. Instant if they are."""
        self.networks.check(revision.manifest)
        check_variables(revision, self.settings)
        self._begin_start(revision)
        try:
            await self.packages.ensure_unpacked(revision.package.digest)
            code = self.packages.code(revision.package.digest)
            environment = await self.environments.ensure(revision, code, progress)
            if script := revision.manifest.setup:
                variables, readable = self._specs.programs(environment, [script])
                digest = revision.package.digest
                await self.packages.setups.ensure(digest, script, variables, readable, progress)
            return environment
        except OSError as error:
            raise storage_failure(error) from None
        finally:
            self.starting -= 1

    async def launch(self, launch: Launch, environment: Environment) -> Worker:
        """A worker that is ready for calls. Otherwise an AgentError, and nothing is left of it."""
        self._begin_start(launch.revision)
        try:
            return await self._launch(launch, environment)
        finally:
            self.starting -= 1

    def enrol(self, worker: Worker, resources: contextlib.AsyncExitStack) -> None:
        self.workers[worker.spec.mark] = worker
        resources.callback(self.workers.pop, worker.spec.mark)

    def handlers_for(self, worker: Worker) -> Handlers:
        return {kind: partial(handle, worker) for kind, handle in self.handlers.items()}

    def _begin_start(self, revision: Revision) -> None:
        if self.released:
            raise unavailable(revision.manifest.name, "lost its worker during a reload")
        self.starting += 1

    async def _launch(self, launch: Launch, environment: Environment) -> Worker:
        try:
            plan = await self.templates.plan(launch.revision, environment)
            try:
                return await self._launch_as(plan, launch, environment)
            except Unusable as error:
                return await self._launch_as(plan.afresh(str(error)), launch, environment)
        except OSError as error:
            if shortage := shortage_behind(error):
                raise shortage from None
            raise AgentError("unavailable", no_worker(error).message, 503) from None

    async def _launch_as(self, plan: Plan, launch: Launch, environment: Environment) -> Worker:
        attempts = 0
        while True:
            worker = await self._create(plan, launch, environment)
            try:
                await self._await_ready(worker)
                if not launch.earlier:
                    await self.templates.note_start(launch.revision, plan, worker, launch.prewarm)
                return worker
            except BaseException as error:
                status = worker.exited.result() if worker.exited.done() else None
                await worker.destroy()
                attempts += 1
                if not isinstance(error, StartFailed):
                    raise
                if plan.template and status not in (EXIT_LOAD_FAILED, EXIT_PORT_TAKEN):
                    raise Unusable("" if plan.borrowed else _FAILED_AS_FORK) from None
                if status != EXIT_PORT_TAKEN or attempts == _PORT_ATTEMPTS:
                    raise

    async def _create(self, plan: Plan, launch: Launch, environment: Environment) -> Worker:
        revision, (serial, mark) = launch.revision, self.marks.next()
        async with contextlib.AsyncExitStack() as stack:
            group = self.limiter.add(mark, revision.manifest.resources)
            stack.push_async_callback(group.destroy)
            package = self.packages.served(revision.package.digest)
            temp, sockets = self.data.temp / str(serial), self.data.sockets / str(serial)
            folders = Folders(temp, sockets, package, environment.path)
            if plan.template:
                folders = await plan.template.folders_for(folders, stack)
                environment = replace(environment, path=folders.virtualenv)
            written = self._specs.write(revision, environment, folders, plan.access.mounts, stack)
            spec = replace(
                plan.tell(written),
                capabilities=[kind.method for kind in self.handlers],
                supervisor_pid=self.spawners[0].reaper.adopter,
                ticket_key=launch.ticket_key,
                peer_sockets=str(self.peer_sockets),
                broker=self.networks.broker.path,
                routed=plan.access.routed,
                sealed=plan.access.sealed,
                mark=mark,
                join_files=group.join_files,
            )
            network = stack.enter_context(self.networks.open(revision, spec, launch.log))
            client = Client(f"{self.peer_sockets}/{serial}", revision.manifest.timeout)
            for path in (client.http_socket, client.grpc_socket):
                stack.callback(Path(path).unlink, missing_ok=True)
            child = await (
                plan.template.fork(spec) if plan.template else self._spawn(revision, environment)
            )
            group.watch(child.pid)
            output = OutputReader(child.output, child.pid, launch.log, Redactor(spec.secrets))
            process = Process(child.pid, child.exited, group, output)
            resources = stack.pop_all()
            worker = Worker(revision, spec, process, client, network, resources)
            worker.code = self.code
            self.enrol(worker, resources)
        try:
            await worker.control.open(child.link, spec.to_line())
        except BaseException:
            await worker.destroy()
            raise
        return worker

    async def _spawn(self, revision: Revision, environment: Environment) -> Child:
        for spawner in self.spawners:
            if child := await spawner.spawn(revision, environment):
                return child
        raise StartFailed("No kind of worker can run this agent here.")

    async def _await_ready(self, worker: Worker) -> None:
        handlers, sockets = self.handlers_for(worker), str(worker.spec.sockets)
        # A worker times its program itself, and can say why that is not ready.
        grace = (
            _TIME_TO_EXPLAIN
            if worker.revision.manifest.main or worker.revision.manifest.runs_program
            else 0
        )
        try:
            await worker.control.handshake(handlers, self.settings.start_timeout, grace)
        except StartFailed as failure:
            explained = worker.network.refusals.explain(failure)
            raise disk_full() if self._lacked_space(failure) else explained from None
        _take_socket(http_socket(sockets), worker.client.http_socket)
        _take_socket(grpc_socket(sockets), worker.client.grpc_socket)
        worker.process.group.end_startup()

    def _lacked_space(self, failure: StartFailed) -> bool:
        """A worker writes a little as it starts, and a full disk is not its fault."""
        disk = os.statvfs(self.data.temp)
        few_bytes = disk.f_bavail * disk.f_frsize < _LITTLE_SPACE
        full = few_bytes or (disk.f_files > 0 and disk.f_favail < _FEW_INODES)
        return full and f"[Errno {errno.ENOSPC}]" in failure.message


def _take_socket(bound: str, destination: str) -> None:
    """Move a socket out of its worker's reach, so that it can't become a link to one of ours."""
    try:
        os.rename(bound, destination)
        is_socket = stat.S_ISSOCK(os.lstat(destination).st_mode)
    except OSError as error:
        raise StartFailed(f"The worker's socket can't be used: {error.strerror}.") from None
    if not is_socket:
        raise StartFailed("The worker replaced its own socket with something else.")
