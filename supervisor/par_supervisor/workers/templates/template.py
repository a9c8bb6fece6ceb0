"""One such template: its process, its folders, and the forks that it makes."""

import asyncio
import contextlib
import json
import os
import resource
import shutil
import time
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import psutil

from apkg_tools.manifest import Resources
from par_supervisor.core.data_folder import DataFolder, link_or_copy
from par_supervisor.environments.folders import finish_in_thread
from par_supervisor.system.limits import Limiter
from par_supervisor.system.marks import Marks
from par_supervisor.system.reaper import Reaper
from par_supervisor.workers.folders import TEMPLATES_SUFFIX, Folders, remove_folders
from par_supervisor.workers.spawner import Child, Started, connected_child
from par_supervisor.workers.template import TemplateProcess
from par_supervisor.workers.templates.kind import Kind
from par_supervisor.workers.variables import certificate_paths
from par_wire.errors import AgentError
from par_wire.snapshot import current_snapshot
from par_wire.spec import TemplateSpec, WorkerSpec
from par_worker.sandbox import library_paths
from par_worker.sandbox.broker import Broker
from par_worker.sandbox.marks import RLIMIT_LOCKS, read_mark
from par_worker.sandbox.policies import fork_broker_paths
from par_worker.sandbox.rlimits import apply_rlimits


class Unusable(Exception):
    """A worker can't start from this template. A text says why, if that will stay so."""


@dataclass(frozen=True)
class Means:
    """What it takes to start a template."""

    data: DataFolder
    reaper: Reaper
    limiter: Limiter
    marks: Marks
    broker: Broker
    peer_sockets: Path


class Template:
    """It may write to its members' workspaces, read their code, and use its own three folders.

    Its forks' temporary files, sockets and later code go into those three.
    """

    def __init__(
        self,
        means: Means,
        kind: Kind,
        modules: Sequence[str],
        members: Iterable[str],
        code: Iterable[Path],
    ) -> None:
        self.kind, self.modules = kind, modules
        self.used = time.monotonic()
        self._means = means
        serial, self._mark = means.marks.next_for_template()
        data = means.data
        self._temp = data.temp / f"{serial}{TEMPLATES_SUFFIX}"
        self._sockets = data.sockets / self._temp.name
        self._later_packages = data.temp / f"{serial}-packages{TEMPLATES_SUFFIX}"
        self._closed = False
        # Landlock knows a folder by its inode, so one that is made anew is out of its reach.
        self._code = {folder: _inode(folder) for folder in code}
        self.members = {name: _inode(data.workspaces / name) for name in members}
        self._process: TemplateProcess | None = None
        self._turn = asyncio.Lock()
        self._stack = contextlib.AsyncExitStack()

    def serves(self, agent: str) -> bool:
        alive = not self._closed and self._process is not None and not self._process.exited.done()
        inode = _inode(self._means.data.workspaces / agent)
        return alive and inode is not None and self.members.get(agent) == inode

    def reaches(self, *folders: Path) -> bool:
        """Whether its forks can read these where they are."""
        return all(it in self._code and self._code[it] == _inode(it) for it in folders)

    def memory_bytes(self) -> int:
        with contextlib.suppress(psutil.Error):
            if self._process and not self._process.exited.done():
                return int(psutil.Process(self._process.pid).memory_info().rss)
        return 0

    async def start(self, resources: Resources, patience: float) -> None:
        means, own = self._means, self._temp / "template"
        for folder in (self._temp, self._sockets, self._later_packages):
            # Its own subfolder keeps each from being removed with the last fork's.
            self._stack.push_async_callback(remove_folders, folder / "template")
            (folder / "template").mkdir(parents=True)
        group = means.limiter.add(self._mark, resources.model_copy(update={"cpu": 1.0}))
        self._stack.push_async_callback(group.destroy)
        given = own / "spec.json"
        given.write_text(json.dumps(asdict(self._spec(own, group.join_files))))
        self._process = TemplateProcess(means.reaper, "preloaded", self.kind.environment, given)
        self._stack.callback(self._process.kill)
        group.watch(self._process.pid)
        try:
            problem = await self._process.greeting(patience)
        except (ConnectionError, TimeoutError, ValueError):
            problem = f"the template was {group.stopped_for() or 'not ready in time, or ended'}"
        if problem is not None:
            raise Unusable(" ".join(str(problem).split())[:300])

    async def close(self) -> None:
        """Its forks run on."""
        self._closed = True
        async with self._turn:
            await self._stack.aclose()

    async def folders_for(self, usual: Folders, stack: contextlib.AsyncExitStack) -> Folders:
        """A fork's folders, in place of those that a new interpreter would have."""
        name, virtualenv = usual.temp.name, usual.virtualenv
        package = await self._within_reach(usual.package, name, stack)
        if virtualenv and virtualenv != self.kind.environment.path:
            virtualenv = await self._within_reach(virtualenv, f"{name}-venv", stack)
        if self._closed:
            raise Unusable
        return Folders(self._temp / name, self._sockets / name, package, virtualenv)

    async def _within_reach(self, code: Path, name: str, stack: contextlib.AsyncExitStack) -> Path:
        """Code that is newer than the template is brought within its reach by hard links."""
        if self.reaches(code):
            return code
        copy = self._later_packages / name
        stack.push_async_callback(remove_folders, copy)
        await finish_in_thread(
            lambda: shutil.copytree(code, copy, symlinks=True, copy_function=link_or_copy)
        )
        return copy

    async def fork(self, spec: WorkerSpec) -> Child:
        """The template runs others' code, so the fork gets its mark and limits from outside."""

        async def start(link: int, output: int) -> Started:
            assert self._process is not None
            async with self._turn:
                pid, exited = await self._process.fork(link, output, self._is_its_fork)
                resource.prlimit(pid, RLIMIT_LOCKS, (spec.mark, spec.mark))
            given = spec.manifest["resources"]
            apply_rlimits(given["memory"], given["open_files"], given["file_size"], pid)
            await finish_in_thread(lambda: _join(pid, spec.join_files))
            return pid, exited

        self.used = time.monotonic()
        self._means.broker.add_fork(spec.mark, *fork_broker_paths(spec))
        try:
            return await connected_child(start)
        except (OSError, AgentError):
            await self.close()  # Or each later start would wait for it in vain.
            raise Unusable from None

    def _is_its_fork(self, pid: int) -> bool:
        return (
            self._process is not None
            and pid != self._process.pid
            and (read_mark(pid) == self._mark)
        )

    def _spec(self, own: Path, join_files: list[str]) -> TemplateSpec:
        means, kind = self._means, self.kind
        workspaces = [means.data.workspaces / name for name in self.members]
        code = map(str, (*self._code, self._later_packages))
        places = {"HOME": str(own), "TMPDIR": str(own)}
        return TemplateSpec(
            modules=list(self.modules),
            virtualenv=str(kind.environment.path) if kind.environment.path else None,
            variables=places | kind.variables,
            temp=str(own),
            readable=[*certificate_paths(), *kind.environment.readable, *library_paths(), *code],
            for_forks=[*map(str, (self._temp, self._sockets, *workspaces))],
            mounts=kind.access.mounts,
            peer_sockets=str(means.peer_sockets),
            broker=means.broker.path,
            routed=kind.access.routed,
            sealed=kind.access.sealed,
            snapshot=current_snapshot(),
            supervisor_pid=os.getpid(),
            mark=self._mark,
            join_files=join_files,
        )


def _join(pid: int, join_files: list[str]) -> None:
    for path in join_files:
        Path(path).with_name("cgroup.procs").write_text(str(pid))


def _inode(folder: Path) -> int | None:
    try:
        return folder.stat().st_ino
    except OSError:
        return None
