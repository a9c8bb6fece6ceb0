"""Runs an app's start and stop hooks, by ASGI's lifespan protocol."""

import asyncio
from typing import Any

from par_wire.http.asgi import ASGIApp, Message
from par_wire.http.config import log


class StartupFailed(Exception):
    """The app reported that it could not start. Its message has been logged."""


class Lifespan:
    def __init__(self, app: ASGIApp, state: dict[str, Any]) -> None:
        self._app = app
        self._state = state
        self._events: asyncio.Queue[Message] = asyncio.Queue()
        self._outcomes: dict[str, asyncio.Future[str]] = {}
        self._raised: BaseException | None = None

    async def startup(self) -> None:
        loop = asyncio.get_running_loop()
        self._outcomes = {f"lifespan.{p}": loop.create_future() for p in ("startup", "shutdown")}
        self._task = loop.create_task(self._run())
        if await self._fails("lifespan.startup"):
            log.error("The app's lifespan failed at startup.")
            raise StartupFailed from self._raised

    async def shutdown(self) -> None:
        if self._outcomes and await self._fails("lifespan.shutdown"):
            log.error("The app's lifespan failed at shutdown.")

    async def _fails(self, phase: str) -> bool:
        self._events.put_nowait({"type": phase})
        outcome = self._outcomes[phase]
        either: list[asyncio.Future[Any]] = [outcome, self._task]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        return outcome.done() and outcome.result() == "failed"

    async def _run(self) -> None:
        asgi = {"version": "3.0", "spec_version": "2.0"}
        scope = {"type": "lifespan", "asgi": asgi, "state": self._state}
        # An app reports a failure by message. One that only raises has no lifespan, says ASGI.
        try:
            await self._app(scope, self._events.get, self._send)
        except BaseException as error:
            self._raised = error

    async def _send(self, message: Message) -> None:
        phase, _, outcome = message["type"].rpartition(".")
        if phase not in self._outcomes or outcome not in ("complete", "failed"):
            raise RuntimeError(f"An app can't send {message['type']} in its lifespan.")
        self._outcomes[phase].set_result(outcome)
        if outcome == "failed" and message.get("message"):
            log.error("%s", message["message"])
