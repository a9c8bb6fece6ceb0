"""The steps that earlier attempts stored, and the errors of a replay that leaves their path."""

import json
from collections.abc import Awaitable, Callable
from typing import Any, Self

from par_wire.errors import AgentError
from par_wire.messages import LARGEST_VALUE, RunHistory, StoredStep
from par_worker._durable.step import Step

# Begins the position of a step that was taken in a thread of the handler's own.
UNORDERED = "~"
_ADVICE = (
    "Outside its steps, a durable handler must do the same each time: put clocks, random numbers "
    "and reads of changing data in `ctx.run.step`. If its code has changed, deploy the old code "
    "and resume the run, or start a new run."
)


class History:
    def __init__(self, stored: list[StoredStep]) -> None:
        self._unclaimed = {each.position: each for each in stored}
        self.last = stored[-1].position if stored else None
        # The positions of those that gave the handler an outcome, in that order.
        self.order = [
            each.position
            for each in stored
            if each.form != "cancelled" and not each.position.startswith(UNORDERED)
        ]

    @classmethod
    async def load(cls, ask: Callable[..., Awaitable[Any]], key: str) -> Self:
        stored: list[StoredStep] = []
        # As large requests, one at a time, so that the pages of many runs don't fill the link.
        while True:
            request = RunHistory(key, stored[-1].id if stored else 0)
            if not (page := json.loads(await ask(request, LARGEST_VALUE))):
                break
            stored += (StoredStep(*step) for step in page)
        return cls(stored)

    def has(self, position: str) -> bool:
        return position in self._unclaimed and self._unclaimed[position].form != "retake"

    def claim(self, step: Step) -> StoredStep | None:
        """What is stored for this step. Raises if another step is stored in its place."""
        stored = self._unclaimed.pop(step.position, None)
        if stored is None or stored.fingerprint == step.fingerprint or stored.form == "retake":
            return stored
        other = " with another input" if stored.name == step.name else ""
        raise _diverged(stored.name, step.name, f"asks for {step.name!r}{other}")

    def not_reached(self, position: str, instead: Step | None) -> AgentError:
        name = self._unclaimed[position].name
        if instead is None:
            return _diverged(name, None, "ended without it")
        return _diverged(name, instead.name, f"asks for {instead.name!r}")


def unreadable(step: Step, error: Exception) -> AgentError:
    message = (
        f"The stored outcome of the step {step.name!r} can't be read: {error!r}. Keep its class "
        "under the same name and resume the run, or start a new run."
    )
    return AgentError("replay_failed", message, 500)


def _diverged(stored: str, asked: str | None, now: str) -> AgentError:
    message = f"The replay took another path. It took the step {stored!r} before, and now {now}."
    details = {"stored": stored, "asked": asked}
    return AgentError("replay_diverged", f"{message} {_ADVICE}", 409, details)
