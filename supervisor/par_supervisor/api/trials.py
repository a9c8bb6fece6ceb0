"""Temporary deployments. One lasts as long as the connection that reserved its name."""

import asyncio
import contextlib
import json
from collections.abc import AsyncIterator, Mapping

from fastapi import APIRouter, Request, Response
from fastapi.responses import StreamingResponse

from par_supervisor.api.dependencies import Par, Services, TokenHolder
from par_supervisor.core.tasks import Tasks
from par_supervisor.core.trial_names import is_trial, new_trial_name
from par_supervisor.store.audit import PAR, Action
from par_wire.errors import AgentError
from par_wire.http.events import item_event

router = APIRouter(prefix="/trials", tags=["agents"])
_KEEP_ALIVE = 15.0


class Trials:
    def __init__(self, services: Services) -> None:
        self._fleet = services.fleet
        self._reserved: set[str] = set()
        self._leaving: set[str] = set()
        self._tasks = Tasks()
        # A deploy goes on after its client has left, so the agent may appear after its name's end.
        services.fleet.listeners.append(lambda agent: self._discard(agent.name))
        self._tasks.start(self._discard_leftovers(services.ready))

    def under_way(self) -> str | None:
        return "the trial of a `create` or `repair`" if self._reserved or self._leaving else None

    @contextlib.asynccontextmanager
    async def reserve(self, secrets: Mapping[str, str], action: Action) -> AsyncIterator[str]:
        self._reserved.add(name := new_trial_name())
        try:
            action.agent = name
            async with self._fleet.store.audit.performing(action):
                for key, value in secrets.items():
                    await self._fleet.store.set_secret(name, key, value)
            yield name
        finally:
            self._reserved.remove(name)
            self._discard(name)

    async def _discard_leftovers(self, ready: asyncio.Event) -> None:
        """Those of a supervisor that stopped during a trial."""
        await ready.wait()
        for name in {*self._fleet.agents, *self._fleet.store.names_with_secrets()}:
            self._discard(name)

    def _discard(self, name: str) -> None:
        if is_trial(name) and name not in self._reserved | self._leaving:
            self._leaving.add(name)
            self._tasks.start(self._remove(name))

    async def _remove(self, name: str) -> None:
        try:
            if name in self._fleet.agents:
                with contextlib.suppress(AgentError):  # Just removed, or left for the next start.
                    await self._fleet.remove(name, purge=True, by=PAR)
            else:
                await self._fleet.store.delete(name)
        finally:
            self._leaving.remove(name)


@router.post("", response_class=StreamingResponse)
async def reserve_trial(
    request: Request, holder: TokenHolder, par: Par, secrets_of: str | None = None
) -> Response:
    """A stream whose one item is `{"name"}`. Deploy a package with that name.

    Only admin tokens can see or call that agent, and it is removed, with its workspace, when this
    connection closes. With `secrets_of`, it gets a copy of that agent's secrets.
    """
    trials: Trials = request.app.state.trials
    secrets = par.fleet.store.secrets(par.fleet.get(secrets_of).name) if secrets_of else {}
    action = Action(holder, "trial", details={"secrets_of": secrets_of})

    async def events() -> AsyncIterator[bytes]:
        async with trials.reserve(secrets, action) as name:
            yield item_event(json.dumps({"name": name}).encode())
            while True:
                await asyncio.sleep(_KEEP_ALIVE)
                yield b": waiting\n\n"

    headers = {"cache-control": "no-cache", "x-accel-buffering": "no"}
    return StreamingResponse(events(), media_type="text/event-stream", headers=headers)
