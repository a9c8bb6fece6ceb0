"""Makes the process of a new worker. Each kind of worker has its own `Spawner`."""

import asyncio
import contextlib
import os
import socket
import sys
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from par_supervisor.environments.environment import Environment
from par_supervisor.store.revision import Revision
from par_supervisor.system.reaper import Reaper
from par_supervisor.workers.variables import base_variables
from par_wire.snapshot import python_command
from par_wire.spec import RuntimePython

_OF_OWN_PYTHON = ("PYTHONHOME", "PYTHONPATH", "PYTHONUSERBASE")
# A process's pid, and its exit status to come.
Started = tuple[int, asyncio.Future[int]]


@dataclass(frozen=True)
class Child:
    """A new process that waits for its WorkerSpec on `link`, and prints to the pipe `output`."""

    pid: int
    exited: asyncio.Future[int]
    link: socket.socket
    output: int


class Spawner(ABC):
    """To add a kind of worker, subclass this and list the class in `assembly.SPAWNERS`."""

    def __init__(self, reaper: Reaper) -> None:
        self.reaper = reaper

    @abstractmethod
    async def spawn(self, revision: Revision, environment: Environment) -> Child | None:
        """None if this kind of worker can't run that agent. The next kind is then tried."""

    def close(self) -> None:  # noqa: B027
        """Free whatever it holds, once all workers have ended."""


class InterpreterSpawner(Spawner):
    """A new Python. It suits every environment, and takes longer to start than a fork."""

    async def spawn(self, revision: Revision, environment: Environment) -> Child:
        python, variables = interpreter_for(environment)

        async def start(link: int, output: int) -> Started:
            command = worker_command("boot", link, python)
            return await self.reaper.spawn_lasting(command, variables, output=output, keep=[link])

        return await connected_child(start)


def interpreter_for(environment: Environment) -> tuple[str, dict[str, str]]:
    """The Python that a worker in this environment starts as, and its first variables."""
    if environment.runtime is None:
        return sys.executable, base_variables()
    # Another Python, which the settings of PAR's own would break.
    variables = {k: v for k, v in base_variables().items() if k not in _OF_OWN_PYTHON}
    return str(environment.runtime / "bin" / "python"), variables


async def connected_child(start: Callable[[int, int], Awaitable[Started]]) -> Child:
    """Make a link and an output pipe, and have `start` give their far ends to a new process."""
    with contextlib.ExitStack() as on_failure, contextlib.ExitStack() as theirs:
        link, their_link = socket.socketpair()
        on_failure.enter_context(link)
        theirs.enter_context(their_link)
        output, their_output = os.pipe()
        on_failure.callback(os.close, output)
        theirs.callback(os.close, their_output)
        pid, exited = await start(their_link.fileno(), their_output)
        on_failure.pop_all()
    return Child(pid, exited, link, output)


def runtime_python() -> RuntimePython:
    variables = {name: value for name, value in base_variables().items() if "PYTHON" in name}
    return RuntimePython(sys.executable, variables)


def worker_command(module: str, link: int, python: str = sys.executable) -> list[str]:
    return python_command(f"par_worker._process.{module}", link, python=python)
