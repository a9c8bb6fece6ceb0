"""Writes a new worker's spec, and takes the folders, ports and model key that it names."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass

from par_supervisor.core.data_folder import DataFolder
from par_supervisor.core.settings import Settings
from par_supervisor.environments.environment import Environment
from par_supervisor.store.revision import Revision
from par_supervisor.system.ports import Ports
from par_supervisor.system.programs import SYSTEM_PATH, find_programs
from par_supervisor.workers.folders import Folders
from par_supervisor.workers.model_access import ModelKeys, as_worker_sees_it
from par_supervisor.workers.network import private_ports, program_port
from par_supervisor.workers.spawner import runtime_python
from par_supervisor.workers.variables import agent_variables, certificate_paths, path_variables
from par_supervisor.workers.worker import installs_folder
from par_wire.snapshot import current_snapshot
from par_wire.spec import GRPC_PORT_OFFSET, Mount, WorkerSpec, mount_variable
from par_worker.sandbox import library_paths


@dataclass
class Specs:
    settings: Settings
    data: DataFolder
    ports: Ports
    model_keys: ModelKeys

    def write(
        self,
        revision: Revision,
        environment: Environment,
        folders: Folders,
        mounts: list[Mount],
        stack: contextlib.AsyncExitStack,
    ) -> WorkerSpec:
        """The stack gives back what was taken. The launcher fills in how the worker is confined."""
        gateway = stack.enter_context(self.model_keys.issue(revision, self.settings))
        revision = as_worker_sees_it(revision)
        manifest, package, temp = revision.manifest, str(folders.package), folders.temp
        workspace = self.data.workspaces / manifest.name
        workspace.mkdir(exist_ok=True)
        installs = [installs_folder(temp)] if manifest.installs else []
        folders.remove_with(stack)
        for folder in (temp, folders.sockets, *installs):
            folder.mkdir()

        def take_port() -> int:
            port = self.ports.take()
            stack.callback(self.ports.release, port)
            is_the_programs = {port, port + GRPC_PORT_OFFSET} & {*private_ports(manifest)}
            return take_port() if is_the_programs else port

        port = take_port()
        paths, readable = self.programs(environment, manifest.command or manifest.mcp_server)
        readable += map(str, installs)
        own = {"HOME": str(temp), "TMPDIR": str(temp), **paths}
        mounted = {mount_variable(mount.name): mount.path for mount in mounts}
        places = own | mounted | {"WORKSPACE_PATH": str(workspace), "AGENT_CODE_PATH": package}
        variables, secrets = agent_variables(
            manifest, revision.secrets, self.settings, places, gateway
        )
        return WorkerSpec(
            manifest=manifest.model_dump(mode="json"),
            package=package,
            workspace=str(workspace),
            temp=str(temp),
            environment=own | variables | mounted,
            http_port=port,
            grpc_port=port + GRPC_PORT_OFFSET,
            inner_port=program_port(manifest, take_port),
            isolation=self.settings.isolation,
            limits=self.settings.call_limits,
            secrets=secrets,
            sockets=str(folders.sockets),
            virtualenv=str(environment.path) if environment.path else None,
            layered=environment.libraries is not None,
            has_plugins=environment.has_plugins,
            runtime_python=runtime_python() if environment.path else None,
            readable=[*readable, *(library_paths() if environment.path else ())],
            snapshot=current_snapshot(),
            mounts=mounts,
            start_timeout=self.settings.start_timeout,
            runs_program=manifest.runs_program,
        )

    def programs(
        self, environment: Environment, words: Sequence[str]
    ) -> tuple[dict[str, str], list[str]]:
        """The variables and readable paths with which a command or a `setup` finds its programs."""
        variables = path_variables(environment)
        readable = [*certificate_paths(), *environment.readable]
        if not words:
            return variables, readable
        folders, installed = find_programs(words, self.data.root)
        path = variables["PATH"].replace(SYSTEM_PATH, ":".join([*folders, SYSTEM_PATH]))
        return variables | {"PATH": path}, [*readable, *installed]
