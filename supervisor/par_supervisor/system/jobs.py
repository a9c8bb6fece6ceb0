"""Runs a package's own code at deploy, such as `setup`: confined, limited and with no secret."""

import asyncio
import contextlib
import json
import os
import signal
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from ipaddress import ip_network
from pathlib import Path

from apkg_tools.manifest import Resources
from apkg_tools.manifest.network import Host
from apkg_tools.parsing.findings import printable
from apkg_tools.parsing.units import format_duration
from par_supervisor.core.data_folder import DataFolder, remove_tree
from par_supervisor.core.settings import Settings
from par_supervisor.system.limits import Group, Limiter
from par_supervisor.system.marks import Marks
from par_supervisor.system.reaper import Reaper, describe_exit
from par_supervisor.system.registries import certificate_files, npm_settings, registry_variables
from par_wire.snapshot import python_command
from par_worker.sandbox.broker import Allowed, Broker, Network, Refusal, Rules
from par_worker.sandbox.job import JobSpec

_CONCURRENT_JOBS = 4
_CORES = 2.0
_PROCESSES = 1024
_OUTPUT_KEPT = 4000
_READ_SIZE = 65536
_READ_PAUSE = 0.01  # So that a flood of output can't keep the supervisor's loop busy.
_LAST_OUTPUT_TIMEOUT = 5.0
_QUIET_NPM = {"update-notifier": "false", "fund": "false"}  # Or they end every failure's output.
_DEFAULT_VARIABLES = {"PATH": "/usr/local/bin:/usr/bin:/bin", "LANG": "C.UTF-8", "NO_COLOR": "1"}


@dataclass(frozen=True)
class Job:
    """A command. It may always read the system's libraries, and write to a HOME of its own."""

    command: Sequence[str]
    cwd: Path
    variables: Mapping[str, str] = field(default_factory=dict)
    """Added to the operator's registry settings. Nothing else is inherited."""
    read: Sequence[Path | str] = ()
    write: Sequence[Path | str] = ()
    network: bool = True
    hosts: Sequence[Host] | None = None
    """If given, it reaches only these, which must be the operator's choice."""


@dataclass(frozen=True)
class JobResult:
    problem: str | None
    """None if it succeeded. Otherwise the end of a sentence, such as "exited with code 1"."""
    output: str
    """The last that it printed."""


class Jobs:
    def __init__(
        self,
        settings: Settings,
        data: DataFolder,
        reaper: Reaper,
        limiter: Limiter,
        marks: Marks,
        broker: Broker,
    ) -> None:
        self._data = data
        self._reaper = reaper
        self._limiter = limiter
        self._marks = marks
        self._broker = broker
        self._denied = settings.deny_network
        self._timeout = settings.build_timeout
        self._resources = Resources(
            cpu=_CORES,
            memory=settings.build_memory,
            processes=_PROCESSES,
            file_size=settings.max_unpacked,
        )
        self._slots = asyncio.Semaphore(_CONCURRENT_JOBS)

    async def run(self, job: Job, on_line: Callable[[str], None] = lambda line: None) -> JobResult:
        """Run it to its end. No process of it is left then, nor after a cancellation."""
        async with self._slots, contextlib.AsyncExitStack() as stack:
            scratch = self._data.scratch_path()
            stack.push_async_callback(asyncio.to_thread, remove_tree, scratch)
            group = self._limiter.add(self._marks.next()[1], self._resources)
            stack.push_async_callback(group.destroy)
            latest: deque[Refusal] = deque(maxlen=1)
            stack.enter_context(
                self._broker.serving(group.mark, Network(self._rules(job), latest.append))
            )
            spec = await asyncio.to_thread(self._write_spec, job, group, scratch)
            pipe = asyncio.StreamReader()
            ours, theirs = os.pipe()
            with open(theirs, "wb"):
                transport, _ = await asyncio.get_running_loop().connect_read_pipe(
                    lambda: asyncio.StreamReaderProtocol(pipe),
                    open(ours, "rb", buffering=0),  # noqa: SIM115  (the transport closes it)
                )
                stack.callback(transport.close)
                command = python_command("par_worker.sandbox.job", spec)
                pid, exited = self._reaper.spawn(command, _own_variables(), output=theirs)
            group.watch(pid)
            stack.callback(_kill, pid, exited)
            output = asyncio.create_task(_read_output(pipe, on_line))
            stack.callback(output.cancel)
            problem = await self._wait(exited, group)
            await group.destroy()  # What it left in the background holds the pipe open.
            await asyncio.wait([output], timeout=_LAST_OUTPUT_TIMEOUT)
            printed = output.result() if output.done() else ""
            return JobResult(problem, printed + (_denial(latest[0]) if problem and latest else ""))

    def _rules(self, job: Job) -> Rules:
        if job.hosts is None:
            return Rules(everything=job.network, denied=self._denied)
        allowed = [Allowed(host.where, host.ports) for host in job.hosts]
        return Rules(allowed=allowed, trusted=True, denied=self._denied)

    async def _wait(self, exited: asyncio.Future[int], group: Group) -> str | None:
        await asyncio.wait([exited], timeout=self._timeout)
        if not exited.done():
            return f"took longer than {format_duration(self._timeout)}, the --build-timeout"
        if exited.result() == 0:
            return None
        if limit := group.stopped_for():
            return f"was {limit}" + (". Raise --build-memory" if "memory" in limit else "")
        return describe_exit(exited.result())

    def _write_spec(self, job: Job, group: Group, scratch: Path) -> Path:
        home = scratch / "home"
        home.mkdir(parents=True)
        registries, npm = registry_variables(), npm_settings() | _QUIET_NPM
        (home / ".npmrc").write_text("".join(f"{key}={value}\n" for key, value in npm.items()))
        private = {"HOME": str(home), "TMPDIR": str(home)}
        restricted = bool(self._denied) or job.hosts is not None
        spec = JobSpec(
            command=list(job.command),
            cwd=str(job.cwd),
            variables=_DEFAULT_VARIABLES | registries | private | dict(job.variables),
            read=[*map(str, job.read), *certificate_files(registries, npm)],
            write=[*map(str, job.write), str(home)],
            network=job.network and not restricted,
            routed=job.network and restricted,
            broker=self._broker.path,
            supervisor_pid=os.getpid(),
            mark=group.mark,
            join_files=group.join_files,
            memory=self._resources.memory,
            open_files=self._resources.open_files,
            file_size=self._resources.file_size,
        )
        (scratch / "job.json").write_text(json.dumps(asdict(spec)))
        return scratch / "job.json"


def _denial(refusal: Refusal) -> str:
    """A last line for a failed job's output, where a program says only "Permission denied"."""
    if refusal.reason == "unlisted":
        return (
            f"\nRefused a connection to {refusal.name or refusal.address}: this build reaches only "
            "the package index. If the index sends downloads there, serve with --index-host."
        )
    if refusal.reason != "denied" or refusal.address is None:
        return ""
    address = Host(ip_network(refusal.address), refusal.port)
    name = f" ({refusal.name})" if refusal.name else ""
    return (
        f"\nRefused a connection to {address}{name}, which is in the supervisor's --deny-network."
    )


def _kill(pid: int, exited: asyncio.Future[int]) -> None:
    """In its first moments it has no mark, by which its group would find it."""
    if not exited.done():
        os.kill(pid, signal.SIGKILL)


def _own_variables() -> dict[str, str]:
    """What PAR's Python needs in order to start and to confine itself."""
    names = ("HOME", "LD_LIBRARY_PATH", "PYTHONHOME", "PYTHONPATH", "PAR_DISABLE_KERNEL_FEATURES")
    return {name: os.environ[name] for name in names if name in os.environ}


async def _read_output(pipe: asyncio.StreamReader, on_line: Callable[[str], None]) -> str:
    kept = unfinished = b""
    while data := await pipe.read(_READ_SIZE):
        kept = (kept + data)[-_OUTPUT_KEPT:]
        *lines, unfinished = (unfinished[-_OUTPUT_KEPT:] + data).split(b"\n")
        for line in lines:
            on_line(line.decode(errors="replace"))
        await asyncio.sleep(_READ_PAUSE)
    text = kept.decode(errors="replace").strip().expandtabs()
    return "\n".join(map(printable, text.splitlines()))
