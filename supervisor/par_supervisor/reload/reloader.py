"""Carries out a reload: starts the successor, finds a quiet instant, and hands everything over."""

import asyncio
import contextlib
import logging
import os
import socket
import sys
import time
from importlib.metadata import version
from typing import Any

from fastapi import APIRouter, Depends, Request
from pydantic import BaseModel, Field

from par_supervisor.api.dependencies import TokenHolder, require_admin
from par_supervisor.api.host import Host
from par_supervisor.core.data_folder import on_network_disk
from par_supervisor.core.handover import FORMAT
from par_supervisor.core.pending import only_waits_from_here
from par_supervisor.core.tasks import Tasks
from par_supervisor.reload.carried import Carried
from par_supervisor.reload.finishing import Ports, finish_calls
from par_supervisor.reload.sockets import share_port
from par_supervisor.reload.successor import Invocation, Successor, reload_failed, start_successor
from par_supervisor.store.audit import Action
from par_wire.errors import AgentError

_POLL = 0.01
# How long new requests are held while the others settle, and the rest before the next try.
_LONGEST_PAUSE = 1.0
log = logging.getLogger("par")
router = APIRouter(prefix="/v1", tags=["agents"], dependencies=[Depends(require_admin)])


class Reloaded(BaseModel):
    version: str = Field(description="Of the PAR that now serves.")
    pid: int = Field(description="Of the process that now serves. Signal only the one you started.")
    outdated: list[str] = Field(description="The agents with workers that run an earlier PAR.")


@router.post("/reload")
async def reload(request: Request, holder: TokenHolder) -> Reloaded:
    """Move to the code that is now installed, and answer once that serves. No call is lost."""
    only_waits_from_here()
    reloader: Reloader = request.app.state.reloader
    await asyncio.wait([reloading := reloader.begin(holder)])
    if reloading.cancelled():
        raise AgentError("unavailable", "PAR was not reloaded: it is shutting down.", 503)
    return reloading.result()


class Reloader:
    def __init__(
        self, host: Host, ports: Ports, invocation: Invocation, stopping: asyncio.Event
    ) -> None:
        # After a reload, the task in which this process finishes its calls.
        self.finishing: asyncio.Task[None] | None = None
        self._host = host
        self._services = host.services
        self._ports = ports
        self._invocation = invocation
        self._stopping = stopping
        self._reloading: asyncio.Task[Reloaded] | None = None
        self.successor_served: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
        self._carried = Carried(host)
        host.handover.add("carried", self._carried.part())
        host.api.state.reloader = self
        host.api.include_router(router)

    def begin(self, by: str) -> asyncio.Task[Reloaded]:
        if self._reloading is not None and not self._reloading.done():
            raise AgentError("conflict", "A reload is under way. Try again after it.", 409)
        self._reloading = asyncio.create_task(self._reload(by))
        self._reloading.add_done_callback(lambda task: task.cancelled() or task.exception())
        return self._reloading

    async def report_success(self, by: str) -> None:
        """In the new supervisor. Only then does the old one answer the command."""
        async with self._services.fleet.store.audit.performing(Action(by, "reload")):
            pass
        log.info("Reloaded: PAR %s serves, as pid %d.", version("par-supervisor"), os.getpid())
        self._services.ready.set()
        self._carried.serving.set()

    async def give_up(self) -> None:
        """For a shutdown."""
        if self.finishing is None and self._reloading and self._reloading.cancel():
            await asyncio.wait([self._reloading])

    async def _reload(self, by: str) -> Reloaded:
        services = self._services
        try:
            self._check_possible()
            log.info("Reloading.")
            patience = 2 * services.settings.start_timeout
            async with start_successor(services.reaper, self._invocation, patience) as successor:
                answer = await self._hand_over_when_quiet(successor, by)
        except (AgentError, OSError) as failure:
            error = failure if isinstance(failure, AgentError) else reload_failed(str(failure), 500)
            with contextlib.suppress(AgentError):
                async with services.fleet.store.audit.performing(Action(by, "reload")):
                    raise error from None
            log.error("%s", error.message)
            raise error from None
        workers = services.fleet.shared.launcher.workers.values()
        outdated = {it.revision.manifest.name for it in workers if it.code != answer["code"]}
        if not await self.successor_served:
            message = "PAR has stopped, just after the hand-over. Its log says why. Start it again."
            raise AgentError("reload_failed", message, 500)
        return Reloaded(version=answer["version"], pid=answer["pid"], outdated=sorted(outdated))

    def _check_possible(self) -> None:
        if sys.platform != "linux":
            raise reload_failed("A reload needs Linux. Restart PAR instead.")
        if self._services.settings.pod:
            raise reload_failed("In a pod, give the chart a new image instead.")
        if on_network_disk(self._services.data.root):
            raise reload_failed(
                "On a network disk, only one process can open the database. Restart PAR instead."
            )

    async def _hand_over_when_quiet(self, successor: Successor, by: str) -> dict[str, Any]:
        patience = self._services.settings.wait_timeout
        began, logged = time.monotonic(), None
        while True:
            rest = _POLL
            if not (cause := self._busy() or self._ports.front.pending(_LONGEST_PAUSE)):
                self._pause(True)
                try:
                    if not (cause := await self._settle()):
                        return self._hand_over(successor, by)
                finally:
                    if not successor.took_over:
                        self._pause(False)
                rest = _POLL if self._busy() else _LONGEST_PAUSE
            if (waited := time.monotonic() - began) > patience:
                raise reload_failed(f"It waited {patience:g} s for {cause}. Try again after that.")
            if waited > _LONGEST_PAUSE and cause != logged:
                log.info("The reload waits for %s.", logged := cause)
            await asyncio.sleep(rest)

    def _pause(self, paused: bool) -> None:
        self._ports.front.pause(paused)
        for part in self._host.handover.parts.values():
            part.pause(paused)

    def _busy(self) -> str | None:
        if self._stopping.is_set() or not self._services.ready.is_set():
            return "PAR to finish starting or stopping"
        return next(
            filter(None, (part.busy() for part in self._host.handover.parts.values())), None
        )

    def _unsettled(self) -> str | None:
        causes = (part.unsettled() for part in self._host.handover.parts.values())
        return self._ports.front.pending() or next(filter(None, causes), None)

    async def _settle(self) -> str | None:
        """Wait for quiet, flush, and wait again. Returns what is in the way, if anything is."""
        give_up_at = time.monotonic() + _LONGEST_PAUSE
        for flushed in (False, True):
            await asyncio.sleep(_POLL)
            while cause := self._busy() or self._unsettled():
                if self._busy() or time.monotonic() > give_up_at:
                    return cause
                await asyncio.sleep(_POLL)
            if not flushed:
                for part in self._host.handover.parts.values():
                    if part.flush is not None:
                        await part.flush()
                give_up_at = time.monotonic() + _LONGEST_PAUSE
        return None

    def _hand_over(self, successor: Successor, by: str) -> dict[str, Any]:
        host, ports, grpc_port = self._host, self._ports, self._services.settings.public_grpc_port
        ours, self._carried.own_link = socket.socketpair()
        with self._carried.own_link, contextlib.ExitStack() as on_failure:
            on_failure.enter_context(ours)
            share_port(grpc_port)
            state = {"format": FORMAT, "by": by, "parts": host.handover.save()}
            answer = successor.hand_over(state)
            on_failure.pop_all()
        Tasks.cancel_all()
        for part in host.handover.parts.values():
            part.release()
        ports.http.stop_listening()
        ports.front.pass_on_to(answer["pid"])
        successor.let_go()
        self.finishing = asyncio.create_task(finish_calls(host, ports, ours, self.successor_served))
        self._stopping.set()
        return answer
