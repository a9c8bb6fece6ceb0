"""Ends an attempt that can get no further: to wait, or because its replay is stuck."""

from __future__ import annotations

import asyncio
import contextlib
import contextvars
import time
from collections.abc import Awaitable, Iterator
from typing import TYPE_CHECKING, Any, NoReturn, Protocol

from par_wire.errors import AgentError
from par_wire.messages import RunSuspend, Wait
from par_worker._durable.branches import Branches
from par_worker._durable.history import History
from par_worker._durable.step import Step
from par_worker._durable.turns import Turns

if TYPE_CHECKING:
    from par_worker._runtime.runtime import Runtime

# Seconds in which no step began or ended. With each branch blocked, the first ends the attempt.
# Otherwise the second does, since a branch may be waiting on a queue or a lock.
_SETTLED, _GIVE_UP = 0.05, 2.0
_STUCK = 5.0  # With each branch blocked, and the next stored step not asked for.


class Attempt(Protocol):
    branches: Branches

    def abort(self, error: AgentError) -> None: ...

    def close(self) -> None: ...


class Standstill:
    def __init__(
        self, attempt: Attempt, runtime: Runtime, key: str, turns: Turns, history: History
    ) -> None:
        # The worker is being stopped, so no new step begins.
        self.winding_down = False
        self.is_waiting = False
        self._attempt = attempt
        self._runtime = runtime
        self._key = key
        self._turns = turns
        self._history = history
        self._blocked: dict[Step, None] = {}
        self._held: dict[Step, Wait | None] = {}
        self._running = self._to_be_cancelled = 0
        self._changed = 0.0
        self._timer: asyncio.Handle | None = None
        self._closed = False

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        self._running += 1
        try:
            yield
        finally:
            self._running -= 1
            self._note_change()

    async def block(self, step: Step, until: Awaitable[Any]) -> None:
        self._blocked[step] = None
        if step.branch:
            step.branch.blocked += 1
        self._note_change()
        try:
            await until
        finally:
            del self._blocked[step]
            if step.branch:
                step.branch.blocked -= 1
            self._note_change()

    async def hold(self, step: Step, wait: Wait | None = None) -> NoReturn:
        """Leave the step to a later attempt: at once, or when `wait` is over."""
        self._held[step] = wait
        try:
            await self._forever(step)
        finally:
            del self._held[step]

    async def until_cancelled(self, step: Step) -> NoReturn:
        """For a step that the handler cancelled before. Whatever made it do so will recur."""
        self._to_be_cancelled += 1
        try:
            await self._forever(step)
        finally:
            self._to_be_cancelled -= 1

    async def finish_running(self, patience: float) -> None:
        self.close()
        self.winding_down, give_up = True, time.monotonic() + patience
        while self._running and time.monotonic() < give_up:
            await asyncio.sleep(_SETTLED)

    def close(self) -> None:
        self._closed = True

    async def _forever(self, step: Step) -> NoReturn:
        while True:
            await self.block(step, asyncio.get_running_loop().create_future())

    def _note_change(self) -> None:
        self._changed = time.monotonic()
        if self._blocked and self._timer is None:
            self._check_in(0 if self._is_alone() else _SETTLED)

    def _check_in(self, seconds: float) -> None:
        loop = asyncio.get_running_loop()
        self._timer = loop.call_later(seconds, self._check, context=contextvars.Context())

    def _check(self) -> None:
        self._timer = None
        if self._closed or self._running or not self._blocked:
            return
        branches, quiet = self._attempt.branches, time.monotonic() - self._changed
        if position := self._turns.awaited:
            if quiet > _STUCK and branches.all_blocked and not self._to_be_cancelled:
                instead = next(reversed(self._blocked))
                self._attempt.abort(self._history.not_reached(position, instead))
        elif self._held and len(self._held) + self._to_be_cancelled == len(self._blocked):
            patience = _SETTLED if branches.all_blocked else _GIVE_UP
            if self._is_alone() or quiet >= patience:
                self._suspend()
        self._check_in(_SETTLED)

    def _is_alone(self) -> bool:
        """Whether the handler does one thing at a time, so that nothing else can be under way."""
        return not self._attempt.branches.has_forked

    def _suspend(self) -> None:
        """The supervisor stores the waits, and then ends the call, which cancels the handler."""
        self._closed = self.winding_down = True
        waits = [wait for wait in self._held.values() if wait is not None]
        self.is_waiting = bool(waits)
        message = RunSuspend(self._key, waits, go_on=len(waits) < len(self._held))

        async def tell() -> None:
            try:
                await self._runtime.ask_supervisor(message)
            except AgentError as refusal:
                self._attempt.abort(refusal)

        self._runtime.start_task(tell())
