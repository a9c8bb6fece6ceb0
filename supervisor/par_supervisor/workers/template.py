"""The warm template process, and the spawner that forks workers from it."""

import asyncio
import json
import logging
import os
import signal
import socket
from collections.abc import Callable
from typing import Any

from par_supervisor.core.shortage import no_worker
from par_supervisor.core.tasks import Tasks
from par_supervisor.environments.environment import Environment
from par_supervisor.store.revision import Revision
from par_supervisor.system.reaper import Reaper, describe_exit
from par_supervisor.workers.spawner import (
    Child,
    Spawner,
    Started,
    connected_child,
    interpreter_for,
    worker_command,
)
from par_wire.backoff import restart_delay

_TEMPLATE_PATIENCE = 60.0
_FORK_PATIENCE = 10.0
_ATTEMPTS = 3
_LONGEST_BACKOFF = 10.0
log = logging.getLogger("par")


class TemplateProcess:
    """A process that greets once it has loaded its libraries, and then forks on request."""

    def __init__(
        self, reaper: Reaper, module: str, environment: Environment, *arguments: object
    ) -> None:
        python, variables = interpreter_for(environment)
        self.socket, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self.socket.setblocking(False)
        with theirs:
            command = [*worker_command(module, theirs.fileno(), python), *map(str, arguments)]
            self.pid, self.exited = reaper.spawn(command, variables, keep=[theirs.fileno()])
        self._reaper = reaper
        self._unanswered = 0

    async def greeting(self, patience: float) -> Any:
        return json.loads(await self._receive(patience))

    async def fork(
        self, link: int, output: int, is_its_fork: Callable[[int], bool] = bool
    ) -> Started:
        """Skips the replies to cancelled requests. Those forks find their links closed and exit."""
        socket.send_fds(self.socket, [b"fork"], [link, output])
        self._unanswered += 1
        while self._unanswered:
            reply = await self._receive(_FORK_PATIENCE)
            self._unanswered -= 1
        if not (reply.isdigit() and len(reply) < 10 and is_its_fork(int(reply))):
            raise no_worker(reply[:200].decode(errors="replace"))
        return int(reply), self._reaper.adopt(int(reply))

    async def _receive(self, patience: float) -> bytes:
        """The template's next message. `sock_recv` could lose one when it is cancelled."""
        loop, readable = asyncio.get_running_loop(), asyncio.Event()
        descriptor = self.socket.fileno()
        loop.add_reader(descriptor, readable.set)
        try:
            async with asyncio.timeout(patience):
                await readable.wait()
        finally:
            loop.remove_reader(descriptor)
        if not (message := self.socket.recv(65536)):
            raise ConnectionResetError("the template process ended")
        return message

    def kill(self) -> None:
        self.socket.close()
        if not self.exited.done():
            os.kill(self.pid, signal.SIGKILL)


class _Template(TemplateProcess):
    """The one with PAR's own libraries alone."""

    def __init__(self, reaper: Reaper) -> None:
        super().__init__(reaper, "template", Environment())
        self.missed_imports: frozenset[str] | None = None

    async def greet(self) -> None:
        if self.missed_imports is None:
            self.missed_imports = frozenset(await self.greeting(_TEMPLATE_PATIENCE))


class ForkSpawner(Spawner):
    def __init__(self, reaper: Reaper) -> None:
        super().__init__(reaper)
        self._turn = asyncio.Lock()
        self._template = _Template(reaper)
        self._tasks = Tasks()
        self._tasks.start(self._keep_warm())

    async def _keep_warm(self) -> None:
        """Replace the template when it dies, so that the next start is as quick as ever."""
        failures = 0
        while True:
            template = self._template
            status = await asyncio.shield(template.exited)
            if template.missed_imports is None:
                await asyncio.sleep(1)  # It may be dying as it starts.
            await asyncio.sleep(restart_delay(failures + 1, _LONGEST_BACKOFF))
            async with self._turn:
                try:
                    if self._template is template:
                        self._renew()
                        log.warning(
                            "The template process %s; starting another", describe_exit(status)
                        )
                    failures = 0
                except OSError as error:
                    if not failures:
                        log.warning("No template can be started yet: %s", error)
                    failures += 1

    def close(self) -> None:
        self._tasks.cancel()
        self._template.kill()

    async def spawn(self, revision: Revision, environment: Environment) -> Child | None:
        """None if the agent's libraries differ from those that the template has loaded.

        A module that the template looked for in vain counts too: libraries such as FastAPI
        decide at import what they can do.
        """
        if revision.manifest.runs_program:  # Only the program uses the environment.
            environment = Environment()
        attempts = 0
        while not environment.own_versions:
            async with self._turn:
                try:
                    await self._template.greet()
                    if environment.modules & (self._template.missed_imports or frozenset()):
                        break
                    return await connected_child(self._template.fork)
                except (ConnectionError, TimeoutError) as error:
                    self._renew()
                    if (attempts := attempts + 1) == _ATTEMPTS:
                        raise no_worker(f"the template failed with {error!r}") from None
        return None

    def _renew(self) -> None:
        old, self._template = self._template, _Template(self.reaper)
        old.kill()
