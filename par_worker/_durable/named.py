"""Steps that are known by name alone, as a workflow's are, so its file may change between them."""

from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any

from par_wire.messages import Wait
from par_worker._durable.branches import BRANCH
from par_worker._durable.history import UNORDERED
from par_worker._durable.step import fingerprint_of
from par_worker._durable.steps import Steps


class NamedSteps:
    """Make it in the task that takes them. No call of `ctx` is a step of its own there."""

    def __init__(self, steps: Steps, run_id: str, checkpoint: Any) -> None:
        self.id = run_id
        self.checkpoint = checkpoint
        self._steps = steps
        BRANCH.set(None)

    @property
    def is_waiting(self) -> bool:
        return self._steps.is_waiting

    def has(self, name: str) -> bool:
        return self._steps.history.has(_position(name))

    def is_last(self, name: str) -> bool:
        return self._steps.history.last == _position(name)

    async def once(self, name: str, work: Callable[[], Awaitable[Any]], shown: Any = None) -> Any:
        step = self._steps.begin(name, None, shown)
        step.is_one_call = True
        return await self._steps.take(step, work)

    async def wait(self, wait: Wait) -> Any:
        step = self._steps.begin(wait.name, None)
        placed = replace(wait, position=step.position, fingerprint=step.fingerprint)
        return await self._steps.wait(step, placed)


def _position(name: str) -> str:
    """That of the first step with this name, no order and no input."""
    return f"{UNORDERED}{fingerprint_of(name, None)}.1"
