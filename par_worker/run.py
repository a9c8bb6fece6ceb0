"""`ctx.run`: what a handler can do when its call is a run."""

from __future__ import annotations

import asyncio
import inspect
import json
import math
import time
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

from pydantic import ValidationError

from par_wire.errors import AgentError
from par_wire.messages import (
    LARGEST_EVENT,
    LARGEST_VALUE,
    AttemptFacts,
    RecordKind,
    RunRecord,
    RunUsage,
    RunWait,
    Wait,
)
from par_worker._durable.branches import digest
from par_worker._durable.history import History
from par_worker._durable.questions import Question, check_name, checked_seconds
from par_worker._durable.step import Step
from par_worker._durable.steps import STEP, Steps
from par_worker._runtime.blocking import in_blocked_thread
from par_worker._runtime.encoding import to_json

if TYPE_CHECKING:
    from par_worker.context import Context


class Run:
    """One attempt at a run. `key` names the attempt to the supervisor."""

    def __init__(self, ctx: Context, key: str, facts: AttemptFacts) -> None:
        self.id: str = facts.id
        self.attempt: int = facts.attempt
        self.step_mode: bool = facts.step
        self.checkpoint: Any = None
        self.earlier_usage: dict[str, Any] = facts.usage
        self.timeout = ctx.runtime.manifest.timeout
        # Until then, on the monotonic clock, none of its threads counts as hung.
        self.excused_until = 0.0
        self._ctx = ctx
        self._key = key
        self._pausing = asyncio.Lock()
        self._has_own_timeout = False
        # Stores and replays its steps. None unless the export is durable or a workflow.
        self.steps: Steps | None = None

    @property
    def idempotency_key(self) -> str:
        """Inside a step: a key that is the same each time that step is tried, and only then."""
        if self.steps is None or (step := STEP.get(None)) is None:
            raise RuntimeError("Read ctx.run.idempotency_key inside the function of a step.")
        return self.steps.key_of(step)

    def key_of_call(self, agent: str, export: str, body: bytes) -> str | None:
        """Inside a tool's or a workflow's step: the idempotency key of the call that it makes."""
        if self.steps is None or (step := STEP.get(None)) is None or not step.is_one_call:
            return None
        # A workflow's step keeps its key when it is corrected to make another call.
        return f"{self.steps.key_of(step)}-{digest(f'{agent}/{export}/'.encode() + body)}"

    async def step(
        self, name: str, function: Callable[..., Any], /, *args: Any, **kwargs: Any
    ) -> Any:
        """Call the function, sync or async, unless an earlier attempt has stored its outcome."""
        check_name(name)
        if not callable(function):
            raise TypeError(f"Pass the step's function without calling it: step({name!r}, f, x).")
        work = partial(self._call, partial(function, *args, **kwargs))
        if not (steps := self._durable_steps("step")).storing:
            return await work()
        step = steps.begin(name, {"args": args, "kwargs": kwargs})
        if step.branch is None and not step.position.endswith(".1"):
            raise RuntimeError(
                f"Two steps in threads of the handler's own are both {name!r}, with the same "
                "arguments. A replay could not tell them apart: give each its own name."
            )
        return await steps.take(step, work)

    async def ask(
        self,
        name: str,
        question: str,
        schema: Any = None,
        *,
        by: Literal["caller", "approver"] = "caller",
        timeout: float | None = None,
    ) -> Any:
        """Wait, with no process, for an answer that fits `schema`: a type or a JSON Schema."""
        asked, text = Question(question, schema, by), question
        seconds = None if timeout is None else checked_seconds(timeout)
        while True:
            steps, step = self._begin_wait("ask", name, [question, by])
            wait = Wait(step.position, name, step.fingerprint, seconds, by, text, asked.schema)
            answer = await steps.wait(step, wait)
            try:
                return asked.read(answer)
            except ValidationError as error:
                text = f"{question}\n\nThe last answer was refused: {error.errors()[0]['msg']}"

    async def sleep(self, name: str, seconds: float) -> None:
        """Wait this long, with no process. The time counts from when the run first got here."""
        seconds = checked_seconds(seconds)
        steps, step = self._begin_wait("sleep", name, "sleep")
        await steps.wait(step, Wait(step.position, name, step.fingerprint, seconds))

    async def load_steps(self, has_history: bool) -> Steps:
        """Call it in the task that will call the handler."""
        runtime = self._ctx.runtime
        stored = (
            await History.load(runtime.ask_supervisor, self._key) if has_history else History([])
        )
        self.steps = Steps(runtime, self.id, self._key, stored, self._renew_timeout)
        return self.steps

    async def emit(self, event: dict[str, Any]) -> None:
        """Add an event for those who follow the run. It is on disk on return."""
        await self._record("event", _bounded(to_json(event)))

    async def save(self, checkpoint: Any) -> None:
        """Keep this for a later attempt, as its `checkpoint`. It is on disk on return."""
        data = portable(checkpoint, "checkpoint")
        await self._record("checkpoint", data)
        self.checkpoint = json.loads(data)

    async def pause(self, event: dict[str, Any]) -> None:
        """Pause the run with this event until it is resumed. The wait uses none of its timeout."""
        ctx = self._ctx
        if self.steps and self.steps.replaying:
            return  # An earlier attempt was resumed from here.
        async with self._pausing:
            due = ctx.timer.when() if ctx.timer else None
            left = self.timeout if due is None else due - ctx.runtime.loop.time()
            began = time.monotonic()
            self._end_in(None)
            try:
                await self._record("pause", _bounded(to_json(event)))
                self.step_mode = await ctx.runtime.ask_supervisor(RunWait(self._key))
            finally:
                self._end_in(left)
                if ctx.deadline is not None:
                    ctx.deadline += time.monotonic() - began

    async def set_timeout(self, seconds: float) -> None:
        """Time this attempt out `seconds` from now, in place of the agent's `timeout`."""
        self.timeout, self._has_own_timeout = seconds, True
        self._ctx.deadline = time.monotonic() + seconds
        self._end_in(seconds)

    async def add_item(self, item: bytes) -> None:
        await self._record("item", _bounded(item))

    async def report_usage(self, usage: dict[str, Any]) -> None:
        await self._ctx.runtime.ask_supervisor(RunUsage(self._key, usage))

    def _durable_steps(self, method: str) -> Steps:
        if self.steps is None:
            raise RuntimeError(
                f"ctx.run.{method} needs `durable: true` on its export in agent.yaml."
            )
        return self.steps

    def _begin_wait(self, method: str, name: str, identity: Any) -> tuple[Steps, Step]:
        check_name(name)
        if not (steps := self._durable_steps(method)).storing:
            raise RuntimeError(
                f"ctx.run.{method} can't be used inside a step. Call it before or after."
            )
        return steps, steps.begin(name, identity)

    async def _call(self, function: Callable[[], Any]) -> Any:
        if inspect.iscoroutinefunction(function):
            return await function()
        result = await (in_blocked_thread(function) or self._ctx.runtime.in_thread(function))
        return await result if inspect.isawaitable(result) else result

    def _renew_timeout(self) -> None:
        """The agent's timeout counts from the last step that ended."""
        if not (self._has_own_timeout or self._pausing.locked()):
            self._end_in(self.timeout)
            if self._ctx.deadline is not None:
                self._ctx.deadline = time.monotonic() + self.timeout

    def _end_in(self, seconds: float | None) -> None:
        ctx = self._ctx
        self.excused_until = math.inf if seconds is None else time.monotonic() + seconds
        if ctx.timer is not None:
            ctx.timer.reschedule(None if seconds is None else ctx.runtime.loop.time() + seconds)

    async def _record(self, kind: RecordKind, value: bytes) -> None:
        if kind in ("event", "item") and self.steps and self.steps.replaying:
            return  # An earlier attempt has reported it.
        await self._ctx.runtime.ask_supervisor(RunRecord(self._key, kind, value), len(value))


def portable(value: Any, what: str) -> bytes:
    """The value as JSON, if the link can carry it."""
    data = to_json(value)
    if (size := len(data)) > LARGEST_VALUE:
        message = (
            f"The {what} is {size:,} bytes of JSON, and the limit is {LARGEST_VALUE:,}. "
            "Keep large data in a file."
        )
        raise AgentError("too_large", message, 413)
    return data


def _bounded(event: bytes) -> bytes:
    """An event only reports on the work, so one that is too large doesn't fail it."""
    if len(event) <= LARGEST_EVENT:
        return event
    value = json.loads(event)
    kind = value.get("type") if isinstance(value, dict) else None
    return to_json({"type": kind and str(kind)[:100], "truncated": True, "bytes": len(event)})
