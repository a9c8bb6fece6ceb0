"""Starts the gateway's process when it is first needed, and again after a crash.

The supervisor keeps the listening socket, so the gateway's address never changes, and a
connection that comes while there is no gateway waits for the next one. After a reload to other
code, the old gateway finishes its requests beside the next one.
"""

import asyncio
import contextlib
import logging
import os
import signal
import socket
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from par_supervisor.core.handover import Descriptor
from par_supervisor.core.movable_link import MovableLink
from par_supervisor.core.tasks import Tasks
from par_supervisor.features.models.requests import GatewayRequests
from par_supervisor.system.reaper import Reaper, describe_exit
from par_supervisor.workers.variables import gateway_process_variables
from par_wire.backoff import restart_delay
from par_wire.errors import AgentError
from par_wire.http.host import listen
from par_wire.messages import Message
from par_wire.snapshot import python_command

_MODULE = "par_supervisor.features.models.gateway"
_HEALTHY_AFTER = 5.0
_LONGEST_DELAY = 5.0
log = logging.getLogger("par")


@dataclass(eq=False)
class _Gateway:
    pid: int
    exited: asyncio.Future[int]
    output: socket.socket
    open: GatewayRequests
    code: str | None  # The key of the code that it runs. None once it is retiring.
    link: MovableLink = field(default_factory=MovableLink)


class GatewayProcess:
    def __init__(
        self, reaper: Reaper, new_requests: Callable[[], GatewayRequests], code: str, tasks: Tasks
    ) -> None:
        self.running: list[_Gateway] = []
        self._reaper = reaper
        self._new_requests = new_requests
        self._code = code
        self._tasks = tasks
        self._listener = listen("127.0.0.1", 0)
        self._starting = self._released = False
        self.port: int = self._listener.getsockname()[1]

    async def tell(self, message: Message[None]) -> None:
        for gateway in list(self.running):
            with contextlib.suppress(AgentError):  # The next gateway will know nothing to correct.
                await gateway.link.ask(message)

    async def run(self) -> None:
        failures = 0
        with self._listener:
            while True:
                if not (gateway := next((it for it in self.running if it.code), None)):
                    await self._connection_waits()
                began = time.monotonic()
                try:
                    ending = describe_exit(await self._watch(gateway or await self._start()))
                except OSError as error:
                    ending = f"could not start: {error.strerror}"
                log.error("The model gateway %s. The next request starts another.", ending)
                failures = failures + 1 if time.monotonic() - began < _HEALTHY_AFTER else 1
                await asyncio.sleep(restart_delay(failures, _LONGEST_DELAY))

    def is_settled(self) -> bool:
        return not self._starting and all(it.link.is_settled() for it in self.running)

    def save(self) -> dict[str, Any]:
        running = [
            {"pid": it.pid, "output": Descriptor(it.output.fileno()), "code": it.code}
            | {"link": it.link.save(), "requests": it.open.save()}
            for it in self.running
        ]
        return {"listener": Descriptor(self._listener.fileno()), "running": running}

    def load(self, saved: dict[str, Any]) -> None:
        self._listener.close()
        self._listener = socket.socket(fileno=saved["listener"])
        self.port = self._listener.getsockname()[1]
        for it in saved["running"]:
            code = self._code if it["code"] == self._code else None
            output = socket.socket(fileno=it["output"])
            gateway = self._add(it["pid"], self._reaper.adopt(it["pid"]), output, code)
            gateway.open.load(it["requests"])
            gateway.link.load(it["link"])
            if code is None:
                self._tasks.start(self._retire(gateway))

    def release(self) -> None:
        self._released = True
        for gateway in self.running:
            gateway.link.close()

    async def _connection_waits(self) -> None:
        loop, waiting = asyncio.get_running_loop(), asyncio.Event()
        loop.add_reader(self._listener.fileno(), waiting.set)
        try:
            await waiting.wait()
        finally:
            loop.remove_reader(self._listener.fileno())

    async def _start(self) -> _Gateway:
        self._starting = True
        with contextlib.ExitStack() as theirs, contextlib.ExitStack() as on_failure:
            theirs.callback(setattr, self, "_starting", False)
            link_end, their_link = socket.socketpair()
            on_failure.enter_context(link_end)
            theirs.enter_context(their_link)
            output, their_output = socket.socketpair()
            on_failure.enter_context(output)
            theirs.enter_context(their_output)
            kept = [their_link.fileno(), self._listener.fileno()]
            pid, exited = await self._reaper.spawn_lasting(
                python_command(_MODULE, *kept),
                gateway_process_variables(),
                output=their_output.fileno(),
                keep=kept,
            )
            on_failure.pop_all()
        gateway = self._add(pid, exited, output, self._code)
        await gateway.link.open(link_end)
        return gateway

    def _add(
        self, pid: int, exited: asyncio.Future[int], output: socket.socket, code: str | None
    ) -> _Gateway:
        self.running.append(gateway := _Gateway(pid, exited, output, self._new_requests(), code))
        gateway.link.answer(gateway.open.handlers)
        return gateway

    async def _retire(self, gateway: _Gateway) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.kill(gateway.pid, signal.SIGTERM)
        await self._watch(gateway)

    async def _watch(self, gateway: _Gateway) -> int:
        try:
            await _log_output(gateway.output)
            await gateway.link.closed.wait()  # Its last messages are read first.
        finally:
            self.running.remove(gateway)
            gateway.link.close()
            gateway.output.close()
            if not self._released:
                if not gateway.exited.done():
                    with contextlib.suppress(ProcessLookupError):
                        os.kill(gateway.pid, signal.SIGKILL)
                gateway.open.abandon("the gateway ended")
                await asyncio.wait([gateway.exited])
        return gateway.exited.result()


async def _log_output(output: socket.socket) -> None:
    """It prints only when something is wrong. Returns once it has ended."""
    output.setblocking(False)
    while data := await asyncio.get_running_loop().sock_recv(output, 65536):
        log.error("The model gateway: %s", data.decode(errors="replace").rstrip())
