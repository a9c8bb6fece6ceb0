"""Starts the gateway's process when it is first needed, and again after a crash.

The supervisor keeps the listening socket, so the gateway's address never changes, and a
connection that comes while there is no gateway waits for the next one.
"""

import asyncio
import contextlib
import logging
import os
import signal
import socket
import time
from collections.abc import Callable

from par_supervisor.system.reaper import Reaper, describe_exit
from par_supervisor.workers.variables import gateway_process_variables
from par_wire.backoff import restart_delay
from par_wire.errors import AgentError
from par_wire.http.host import listen
from par_wire.link import Handlers, Link
from par_wire.messages import Message
from par_wire.snapshot import python_command

_MODULE = "par_supervisor.features.models.gateway"
_HEALTHY_AFTER = 5.0
_LONGEST_DELAY = 5.0
log = logging.getLogger("par")


class GatewayProcess:
    def __init__(self, reaper: Reaper, handlers: Handlers, on_exit: Callable[[], None]) -> None:
        self._reaper = reaper
        self._handlers = handlers
        self._on_exit = on_exit
        self._listener = listen("127.0.0.1", 0)
        self._link: Link | None = None
        self.port: int = self._listener.getsockname()[1]

    async def tell(self, message: Message[None]) -> None:
        if self._link is not None:
            with contextlib.suppress(AgentError):  # The next gateway will know nothing to correct.
                await self._link.ask(message)

    async def run(self) -> None:
        failures = 0
        with self._listener:
            while True:
                await self._connection_waits()
                began = time.monotonic()
                try:
                    ending = describe_exit(await self._run_once())
                except OSError as error:
                    ending = f"could not start: {error.strerror}"
                log.error("The model gateway %s. The next request starts another.", ending)
                failures = failures + 1 if time.monotonic() - began < _HEALTHY_AFTER else 1
                await asyncio.sleep(restart_delay(failures, _LONGEST_DELAY))

    async def _connection_waits(self) -> None:
        loop, waiting = asyncio.get_running_loop(), asyncio.Event()
        loop.add_reader(self._listener.fileno(), waiting.set)
        try:
            await waiting.wait()
        finally:
            loop.remove_reader(self._listener.fileno())

    async def _run_once(self) -> int:
        link_end, their_link = socket.socketpair()
        with their_link:
            output, their_output = socket.socketpair()
            with their_output:
                kept = [their_link.fileno(), self._listener.fileno()]
                pid, exited = self._reaper.spawn(
                    python_command(_MODULE, *kept),
                    gateway_process_variables(),
                    output=their_output.fileno(),
                    keep=kept,
                )
        link = self._link = Link()
        link.answer(self._handlers)
        try:
            await link.open(link_end)
            await _log_output(output)
            await link.closed.wait()  # Its last messages are read first.
        finally:
            self._link = None
            link.close()
            output.close()
            if not exited.done():
                os.kill(pid, signal.SIGKILL)
            self._on_exit()
            await asyncio.wait([exited])
        return exited.result()


async def _log_output(output: socket.socket) -> None:
    """It prints only when something is wrong. Returns once it has ended."""
    output.setblocking(False)
    while data := await asyncio.get_running_loop().sock_recv(output, 65536):
        log.error("The model gateway: %s", data.decode(errors="replace").rstrip())
