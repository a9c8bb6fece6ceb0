"""The `docker` executor: one locked-down container for each session."""

import asyncio
import hashlib
import json
import os
import socket
import subprocess
from pathlib import Path
from typing import Annotated

from pydantic import Field, TypeAdapter

from par_python_exec.executors.base import PACKAGE, Executor, program_arguments
from par_python_exec.executors.interpreter import CLOSED, Interpreter, crash
from par_python_exec.folder import Folder
from par_python_exec.models import Isolation
from par_python_exec.program import filters, frames
from par_python_exec.settings import Settings
from par_worker import AgentError, AgentInfo
from par_worker.sandbox.seccomp import compile_filter

BASE_IMAGE = "python:3.12-slim"
_MACHINES = ("x86_64", "aarch64")  # a container's architecture need not be the host's
_PROBE_TIMEOUT = 5
_COMMAND_TIMEOUT = 60
_BUILD_TIMEOUT = 840
_USAGE = TypeAdapter(tuple[int, int, float])
_EXIT_CODE = TypeAdapter(Annotated[int, Field(ge=-64, le=255)])


async def docker(*arguments: str, timeout: float = _COMMAND_TIMEOUT, input: str = "") -> str | None:
    """Runs a `docker` command. Returns its error message, or None if it succeeded."""
    command = ["docker", *arguments]
    try:
        done = await asyncio.to_thread(
            subprocess.run, command, input=input.encode(), capture_output=True, timeout=timeout
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return str(error)
    problem = done.stderr.decode(errors="replace").strip()[-2000:]
    return (problem or f"status {done.returncode}") if done.returncode else None


async def engine_problem() -> str | None:
    return await docker("version", "--format", "{{.Server.Version}}", timeout=_PROBE_TIMEOUT)


class ContainerInterpreter(Interpreter):
    """Talks to the relay in the container, which wraps each of the session's streams in frames."""

    def __init__(self, settings: Settings, name: str, command: list[str]) -> None:
        super().__init__(settings)
        self.started = asyncio.Event()
        self._name = name
        self._relay_frames = frames.FrameReader()
        ours, theirs = socket.socketpair()
        stderr = os.pipe()
        with ours, theirs, open(stderr[0], "rb", 0) as errors, open(stderr[1], "wb", 0):
            self._client = subprocess.Popen(
                command,
                stdin=theirs.fileno(),
                stdout=theirs.fileno(),
                stderr=stderr[1],
                start_new_session=True,
            )
            self.connect(ours.detach(), stderr=os.dup(errors.fileno()))

    def _send(self, data: bytes) -> None:
        for start in range(0, len(data), frames.MAX_FRAME):
            super()._send(frames.pack(frames.CHANNEL, data[start : start + frames.MAX_FRAME]))

    def _interrupt(self) -> None:
        super()._send(frames.pack(frames.INTERRUPT))

    def _receive(self, data: bytes) -> bool:
        flooding = False
        for kind, payload in self._relay_frames.feed(data):
            if kind == frames.CHANNEL:
                flooding |= super()._receive(payload)
            elif kind == frames.STDOUT:
                flooding |= self.output.write("stdout", payload)
            elif kind == frames.STDERR:
                flooding |= self.output.write("stderr", payload)
            elif kind == frames.USAGE:
                meter = self.meter
                meter.memory, meter.tasks, meter.cpu_seconds = _USAGE.validate_json(payload)
                self.started.set()
            elif kind == frames.EXIT:
                self.end(crash(_EXIT_CODE.validate_json(payload)))
            else:
                raise frames.ProtocolError("an unknown frame")
        return flooding

    async def _destroy(self) -> None:
        self.started.set()
        await docker("rm", "--force", self._name)
        self._client.kill()
        await asyncio.to_thread(self._client.wait)


class DockerExecutor(Executor):
    cannot_install = "The `docker` executor has only the packages in its `docker_image`."

    def __init__(self, settings: Settings, agent: AgentInfo, problem: str | None) -> None:
        super().__init__(settings, agent)
        self.isolation = _isolation(problem)
        self._image: str | None = None
        self._preparing = asyncio.Lock()

    async def start(self, folder: Folder, environment: Path | None) -> Interpreter:
        async with self._preparing:
            self._image = self._image or await self._prepare_image()
        name = f"par-python-exec-{os.urandom(8).hex()}"
        command = self._run_command(name, self._image, folder)
        interpreter = ContainerInterpreter(self.settings, name, command)
        try:
            await asyncio.wait_for(interpreter.started.wait(), _COMMAND_TIMEOUT)
        except TimeoutError:
            interpreter.end(CLOSED)
        if interpreter.ended_by:
            await interpreter.wait_closed()
            cause = interpreter.output.text("stderr").strip()[-2000:] or "no answer"
            raise _unavailable(f"The container did not start: {cause}")
        return interpreter

    async def _prepare_image(self) -> str:
        if not self.isolation.runs_code and (problem := await engine_problem()):
            raise _unavailable(f"No Docker engine answers: {problem}")
        self.isolation = _isolation(problem=None)
        recipe = _dockerfile()
        own = f"par-python-exec:{hashlib.sha256(recipe.encode()).hexdigest()[:12]}"
        image = self.settings.docker_image or own
        if await docker("image", "inspect", image):
            fetch = ("build", "--tag", own, "-") if image == own else ("pull", image)
            if problem := await docker(*fetch, timeout=_BUILD_TIMEOUT, input=recipe):
                raise _unavailable(f"Can't {fetch[0]} the image {image}: {problem}")
        return image

    def _run_command(self, name: str, image: str, folder: Folder) -> list[str]:
        memory = max(tier.memory for tier in self.tiers.values())
        return [
            *("docker", "run", "--rm", "--interactive", f"--name={name}", "--log-driver=none"),
            *("--network=none", "--read-only", "--cap-drop=ALL"),
            *("--security-opt=no-new-privileges", f"--user={os.getuid()}:{os.getgid()}"),
            *(f"--memory={memory}", f"--memory-swap={memory}"),
            f"--cpus={min(self.agent.cpu, os.cpu_count() or 1):g}",
            f"--pids-limit={2 * self.settings.max_processes}",
            _mount(str(PACKAGE)) + ",readonly",
            *(_mount(folder.path), _mount(folder.scratch)),
            *(f"--env={key}={value}" for key, value in self._program_environment().items()),
            *("--entrypoint=python", image, *program_arguments("relay")),
            json.dumps({m: compile_filter(filters.ACCOUNTING, m).hex() for m in _MACHINES}),
            json.dumps(self._launch(folder)),
        ]


def _isolation(problem: str | None) -> Isolation:
    return Isolation(
        executor="docker",
        mechanisms=[] if problem else ["container", "rlimits", "seccomp"],
        missing=[f"No Docker engine answers: {problem}"] if problem else [],
        runs_code=not problem,
    )


def _mount(path: str) -> str:
    quoted = path.replace('"', '""')  # the option is a line of CSV
    return f'--mount=type=bind,"source={quoted}","target={quoted}"'


def _dockerfile() -> str:
    lines = (PACKAGE.parent / "requirements.txt").read_text().splitlines()
    packages = [package for line in lines if (package := line.partition("#")[0].strip())]
    install = ["pip", "install", "--no-cache-dir", *packages]
    return f"FROM {BASE_IMAGE}\nRUN {json.dumps(install)}\n"


def _unavailable(cause: str) -> AgentError:
    message = f"{cause}\nRepair Docker, or choose the `subprocess` executor."
    return AgentError("docker_unavailable", message, 503)
