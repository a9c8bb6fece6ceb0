"""Makes blank worker processes: forks of the warm template, or new interpreters."""

import asyncio
import contextlib
import json
import logging
import os
import signal
import socket
import sys
from dataclasses import dataclass

from par_supervisor.errors import StartFailed
from par_supervisor.processes.reaper import Reaper, describe_exit
from par_supervisor.processes.variables import base_variables

# Elsewhere, forking a process that has loaded system libraries is unsafe.
CAN_FORK = sys.platform == "linux"
_TEMPLATE_PATIENCE = 60.0
_FORK_PATIENCE = 10.0
_ATTEMPTS = 3
log = logging.getLogger("par")


@dataclass
class Blank:
    """A process that waits for its WorkerSpec on `link`."""

    pid: int
    exited: asyncio.Future[int]
    link: socket.socket
    output: int


class _Template:
    def __init__(self, reaper: Reaper) -> None:
        self.socket, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self.socket.setblocking(False)
        with theirs:
            self.pid, self.exited = reaper.spawn(
                _python("template", theirs), base_variables(), keep=[theirs.fileno()]
            )
        self.missed_imports: frozenset[str] | None = None

    async def receive(self, patience: float) -> bytes:
        async with asyncio.timeout(patience):
            message = await asyncio.get_running_loop().sock_recv(self.socket, 65536)
        if not message:
            raise ConnectionResetError("the template process ended")
        return message

    def kill(self) -> None:
        self.socket.close()
        if not self.exited.done():
            os.kill(self.pid, signal.SIGKILL)


class Forker:
    def __init__(self, reaper: Reaper) -> None:
        self._reaper = reaper
        self._turn = asyncio.Lock()
        self._template = _Template(reaper) if CAN_FORK else None

    async def keep_warm(self) -> None:
        """Replace the template when it dies, so that the next start is as quick as ever."""
        while self._template is not None:
            template = self._template
            status = await asyncio.shield(template.exited)
            if template.missed_imports is None:
                await asyncio.sleep(1)  # It may be dying as it starts.
            async with self._turn:
                if self._template is template:
                    log.warning("The template process %s; starting another", describe_exit(status))
                    self._renew()

    def close(self) -> None:
        if self._template is not None:
            self._template.kill()

    async def blank(self, *, own_versions: bool, modules: frozenset[str]) -> Blank:
        """A fork, unless the agent's libraries differ from those that the template has loaded.

        A module that the template looked for in vain counts too: libraries such as FastAPI
        decide at import what they can do.
        """
        if CAN_FORK and not own_versions:
            for attempt in range(1, _ATTEMPTS + 1):
                async with self._turn:
                    try:
                        template = await self._ready_template()
                        if modules & (template.missed_imports or frozenset()):
                            break
                        return await self._start(template)
                    except (ConnectionError, TimeoutError) as error:
                        self._renew()
                        if attempt == _ATTEMPTS:
                            raise StartFailed(f"No worker could be forked: {error!r}") from None
        return await self._start(None)

    def _renew(self) -> None:
        assert self._template is not None
        self._template.kill()
        self._template = _Template(self._reaper)

    async def _ready_template(self) -> _Template:
        template = self._template
        assert template is not None
        if template.missed_imports is None:
            greeting = await template.receive(_TEMPLATE_PATIENCE)
            template.missed_imports = frozenset(json.loads(greeting))
        return template

    async def _start(self, template: _Template | None) -> Blank:
        with contextlib.ExitStack() as on_failure, contextlib.ExitStack() as theirs:
            link, their_link = socket.socketpair()
            on_failure.enter_context(link)
            theirs.enter_context(their_link)
            output, their_output = os.pipe()
            on_failure.callback(os.close, output)
            theirs.callback(os.close, their_output)
            if template is None:
                pid, exited = self._reaper.spawn(
                    _python("boot", their_link),
                    base_variables(),
                    output=their_output,
                    keep=[their_link.fileno()],
                )
            else:
                pid = await self._fork(template, their_link.fileno(), their_output)
                exited = self._reaper.adopt(pid)
            on_failure.pop_all()
        return Blank(pid, exited, link, output)

    async def _fork(self, template: _Template, link: int, output: int) -> int:
        socket.send_fds(template.socket, [b"fork"], [link, output])
        try:
            reply = await template.receive(_FORK_PATIENCE)
        except asyncio.CancelledError:
            self._renew()  # Its late reply would be taken for the next fork's.
            raise
        if not reply.isdigit():
            raise StartFailed(reply.decode())
        return int(reply)


def _python(module: str, link: socket.socket) -> list[str]:
    return [sys.executable, "-P", "-m", f"par_worker.process.{module}", str(link.fileno())]
