"""Takes one worker from a revision to ready: its files, ports, limits and instructions."""

import asyncio
import contextlib
import errno
import os
import stat
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from par_supervisor.core.data_folder import DataFolder, remove_tree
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
from par_supervisor.system.programs import SYSTEM_PATH, find_programs
from par_supervisor.workers.client import Client
from par_supervisor.workers.logs import AgentLog, OutputReader
from par_supervisor.workers.model_access import ModelKeys, as_worker_sees_it
from par_supervisor.workers.mounts import resolve_mounts
from par_supervisor.workers.network import Networks, private_ports, program_port
from par_supervisor.workers.process import Process
from par_supervisor.workers.spawner import Child, Spawner, runtime_python
from par_supervisor.workers.variables import (
    agent_variables,
    base_variables,
    certificate_paths,
    check_variables,
)
from par_supervisor.workers.worker import Worker, installs_folder
from par_wire.errors import AgentError, unavailable
from par_wire.link import Handlers
from par_wire.messages import Message
from par_wire.redaction import Redactor
from par_wire.snapshot import current_snapshot
from par_wire.spec import (
    EXIT_PORT_TAKEN,
    GRPC_PORT_OFFSET,
    WorkerSpec,
    grpc_socket,
    http_socket,
    mount_variable,
)
from par_worker.sandbox import library_paths

_PORT_ATTEMPTS = 10
_TIME_TO_EXPLAIN = 10.0
_LITTLE_SPACE = 2**20
_FEW_INODES = 16


@dataclass(frozen=True)
class Launch:
    """What the agent gives to each worker that it launches."""

    revision: Revision
    log: AgentLog
    ticket_key: str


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
                variables, readable = self._programs(environment, [script])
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
        attempts = 0
        while True:
            try:
                worker, sockets = await self._create(launch, environment)
            except OSError as error:
                if shortage := shortage_behind(error):
                    raise shortage from None
                raise AgentError("unavailable", no_worker(error).message, 503) from None
            try:
                await self._await_ready(worker, sockets)
                return worker
            except BaseException as error:
                lost_port = worker.exited.done() and worker.exited.result() == EXIT_PORT_TAKEN
                await worker.destroy()
                attempts += 1
                if not (lost_port and isinstance(error, StartFailed)) or attempts == _PORT_ATTEMPTS:
                    raise

    async def _create(self, launch: Launch, environment: Environment) -> tuple[Worker, str]:
        serial, mark = self.marks.next()
        async with contextlib.AsyncExitStack() as stack:
            group = self.limiter.add(mark, launch.revision.manifest.resources)
            stack.push_async_callback(group.destroy)
            spec = self._spec(launch, environment, serial, mark, group.join_files, stack)
            network = stack.enter_context(self.networks.open(launch.revision, spec, launch.log))
            spec = replace(spec, routed=network.routed, sealed=network.sealed)
            client = Client(f"{self.peer_sockets}/{serial}", launch.revision.manifest.timeout)
            for path in (client.http_socket, client.grpc_socket):
                stack.callback(Path(path).unlink, missing_ok=True)
            child = await self._spawn(launch.revision, environment)
            group.watch(child.pid)
            output = OutputReader(child.output, child.pid, launch.log, Redactor(spec.secrets))
            process = Process(child.pid, child.exited, group, output)
            resources = stack.pop_all()
            worker = Worker(launch.revision, spec, process, client, network, resources)
            worker.code = self.code
            self.enrol(worker, resources)
        try:
            await worker.control.open(child.link, spec.to_line())
        except BaseException:
            await worker.destroy()
            raise
        return worker, str(spec.sockets)

    async def _spawn(self, revision: Revision, environment: Environment) -> Child:
        for spawner in self.spawners:
            if child := await spawner.spawn(revision, environment):
                return child
        raise StartFailed("No kind of worker can run this agent here.")

    def _spec(
        self,
        launch: Launch,
        environment: Environment,
        serial: int,
        mark: int,
        join_files: list[str],
        stack: contextlib.AsyncExitStack,
    ) -> WorkerSpec:
        gateway = stack.enter_context(self.model_keys.issue(launch.revision, self.settings))
        revision = as_worker_sees_it(launch.revision)
        manifest = revision.manifest
        workspace = self.data.workspaces / manifest.name
        workspace.mkdir(exist_ok=True)
        temp, sockets = self.data.temp / str(serial), self.data.sockets / str(serial)
        installs = [installs_folder(temp)] if manifest.installs else []
        for folder in (temp, sockets, *installs):
            folder.mkdir()
            stack.push_async_callback(asyncio.to_thread, remove_tree, folder)

        def take_port() -> int:
            port = self.ports.take()
            stack.callback(self.ports.release, port)
            is_the_programs = {port, port + GRPC_PORT_OFFSET} & {*private_ports(manifest)}
            return take_port() if is_the_programs else port

        port = take_port()
        package = str(self.packages.served(revision.package.digest))
        path_variables, readable = self._programs(
            environment, manifest.command or manifest.mcp_server
        )
        readable += map(str, installs)
        own = {"HOME": str(temp), "TMPDIR": str(temp), **path_variables}
        mounts = resolve_mounts(revision.grants.mounts, self.data, self.settings)
        mounted = {mount_variable(mount.name): mount.path for mount in mounts}
        places = own | mounted | {"WORKSPACE_PATH": str(workspace), "AGENT_CODE_PATH": package}
        variables, secrets = agent_variables(
            manifest, revision.secrets, self.settings, places, gateway
        )
        variables |= mounted
        return WorkerSpec(
            manifest=manifest.model_dump(mode="json"),
            package=package,
            workspace=str(workspace),
            temp=str(temp),
            environment=own | variables,
            http_port=port,
            grpc_port=port + GRPC_PORT_OFFSET,
            inner_port=program_port(manifest, take_port),
            isolation=self.settings.isolation,
            limits=self.settings.call_limits,
            secrets=secrets,
            capabilities=[kind.method for kind in self.handlers],
            supervisor_pid=self.spawners[0].reaper.adopter,
            ticket_key=launch.ticket_key,
            sockets=str(sockets),
            peer_sockets=str(self.peer_sockets),
            broker=self.networks.broker.path,
            virtualenv=str(environment.path) if environment.path else None,
            runtime_python=runtime_python() if environment.path else None,
            readable=[*readable, *(library_paths() if environment.path else ())],
            snapshot=current_snapshot(),
            mounts=mounts,
            mark=mark,
            join_files=join_files,
            start_timeout=self.settings.start_timeout,
            runs_program=manifest.runs_program,
        )

    def _programs(
        self, environment: Environment, words: Sequence[str]
    ) -> tuple[dict[str, str], list[str]]:
        """The variables and readable paths with which a command or a `setup` finds its programs."""
        variables, readable = _path_variables(environment), _readable(environment)
        if not words:
            return variables, readable
        folders, installed = find_programs(words, self.data.root)
        path = variables["PATH"].replace(SYSTEM_PATH, ":".join([*folders, SYSTEM_PATH]))
        return variables | {"PATH": path}, [*readable, *installed]

    async def _await_ready(self, worker: Worker, sockets: str) -> None:
        handlers = self.handlers_for(worker)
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


def _path_variables(environment: Environment) -> dict[str, str]:
    """What makes a worker, or a `setup`, find the environment's programs."""
    path = base_variables()["PATH"]
    if environment.path is None:
        return {"PATH": path}
    return {"PATH": f"{environment.path}/bin:{path}", "VIRTUAL_ENV": str(environment.path)}


def _readable(environment: Environment) -> list[str]:
    return [*certificate_paths(), *environment.readable]


def _take_socket(bound: str, destination: str) -> None:
    """Move a socket out of its worker's reach, so that it can't become a link to one of ours."""
    try:
        os.rename(bound, destination)
        is_socket = stat.S_ISSOCK(os.lstat(destination).st_mode)
    except OSError as error:
        raise StartFailed(f"The worker's socket can't be used: {error.strerror}.") from None
    if not is_socket:
        raise StartFailed("The worker replaced its own socket with something else.")
