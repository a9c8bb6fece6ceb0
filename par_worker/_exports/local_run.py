"""A run that is kept in memory, for a durable export with no supervisor."""

import asyncio
import json
import math
import os
from dataclasses import asdict, replace
from typing import Any

from par_wire import messages
from par_wire.errors import AgentError
from par_wire.messages import AttemptFacts, Message, RunStep, Wait
from par_worker._exports.attempt import carry_out
from par_worker._exports.served import ServedExport
from par_worker.context import Context


class LocalRun:
    """It answers its attempts as a supervisor would. Its clock moves only by `skip`."""

    def __init__(self, export: ServedExport, input: bytes, origin: Context) -> None:
        self.id = f"run_{os.urandom(12).hex()}"
        self.output: bytes | None = None
        self.error: AgentError | None = None
        self.attempts = 0
        self.events: list[bytes] = []
        self.items: list[bytes] = []
        self.steps: dict[str, RunStep] = {}  # By position, in the order in which they ended.
        self.waits: dict[str, tuple[Wait, float]] = {}  # By position, each with its deadline.
        # The next step of this name does its work, and the attempt dies before that is stored.
        self.crash_at: str | None = None
        self._export = export
        self._input = input
        self._origin = origin
        self._checkpoint = b""
        self._retake: set[str] = set()
        self._usage: dict[str, Any] = {}  # What the attempts so far have spent.
        self._now = 0.0
        self._go_on = True

    async def proceed(self) -> None:
        """Make attempts until it ends or waits."""
        runtime, self._go_on = self._origin.runtime, True
        while self._go_on or self._end_due_waits():
            self._go_on, self.error = False, None
            self.attempts += 1
            key, origin = f"{self.id}/{self.attempts}", self._origin
            ctx = Context(runtime, origin.caller, origin.request_id)
            runtime.local_runs[key] = self._answer
            self._attempt = asyncio.create_task(
                carry_out(lambda: self._export, key, ctx, self._body)
            )
            try:
                await asyncio.wait([self._attempt])
            finally:
                self._attempt.cancel()
                del runtime.local_runs[key]
            if "model" in vars(ctx):
                self._usage = asdict(ctx.model.usage)
            if not self._attempt.cancelled():
                self._end()
                return

    def end_wait(self, wait: Wait, answer: bytes | None) -> None:
        form: messages.StepForm = "timeout" if wait.by and answer is None else "json"
        where = wait.position, wait.name, wait.fingerprint
        self._store(RunStep("", *where, 0, "null", form, "", answer or b"null"))

    async def skip(self, seconds: float) -> None:
        until = self._now + seconds
        while (due := min((end for _, end in self.waits.values()), default=math.inf)) <= until:
            self._now = due
            self._end_due_waits()
            await self.proceed()
        self._now = until

    def forget_failure(self) -> None:
        """As a supervisor does: a failed step with kept ones after it holds its place."""
        is_followed = False
        for position, step in reversed(list(self.steps.items())):
            if position not in self._retake:
                is_followed = True
            elif is_followed and step.form == "error":
                self.steps[position] = replace(step, form="retake")
            else:
                del self.steps[position]
        self._retake = set()

    def _end(self) -> None:
        self.waits = {}
        try:
            self.output = self._attempt.result()
        except AgentError as error:
            self.error = error

    def _end_due_waits(self) -> bool:
        for wait in (due := [wait for wait, end in self.waits.values() if end <= self._now]):
            self.end_wait(wait, None)
        return bool(due)

    def _store(self, step: RunStep) -> None:
        self.waits.pop(step.position, None)
        self.steps[step.position] = step

    async def _body(self, _limit: int) -> bytes:
        return self._input + self._checkpoint

    async def _answer(self, message: Message[Any]) -> Any:
        match message:
            case messages.RunBegin():
                facts = self._usage, self._origin.depth, len(self._input), bool(self.steps)
                return AttemptFacts(self.id, self.attempts, False, *facts)
            case messages.RunHistory(after=after):
                page = [
                    [number, s.position, s.name, s.fingerprint, s.form, json.loads(s.value)]
                    for number, s in enumerate(self.steps.values(), 1)
                ]
                return json.dumps(page[after:]).encode()
            case RunStep(name=name) if name == self.crash_at:
                self.crash_at = None
                await self._cut_off(go_on=True)
            case RunStep():
                self._store(message)
            case messages.RunSuspend(waits=waits):
                for wait in waits:
                    end = math.inf if wait.seconds is None else self._now + wait.seconds
                    self.waits.setdefault(wait.position, (wait, end))
                await self._cut_off(go_on=False)
            case messages.RunRetake(positions=positions):
                self._retake = set(json.loads(positions))
            case messages.RunRecord(kind="checkpoint", value=value):
                self._checkpoint = value
            case messages.RunRecord(kind=kind, value=value):
                (self.items if kind == "item" else self.events).append(value)
        return False

    async def _cut_off(self, go_on: bool) -> None:
        self._go_on = go_on
        self._attempt.cancel()
        await asyncio.wait([self._attempt])
