"""One run in progress: its values, its stored steps, and how it reports."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, Protocol, Self

from pydantic import BaseModel, Field, ValidationError

from apkg_tools.workflow_format.definition import Formula, Workflow
from par_wire.errors import AgentError
from par_wire.messages import Wait
from par_worker._workflow.evaluator import Evaluator
from par_worker._workflow.prompts import as_text
from par_worker._workflow.records import Records, append_history
from par_worker.context import Context

_LONGEST_PREVIEW = 20_000
_LONGEST_ERROR = 1000


class Loop(BaseModel):
    """A `for_each` in progress."""

    step: str
    items: list[Any]
    done: int = 0
    results: list[Any] = Field(default_factory=list)


class Progress(BaseModel):
    """How far a run has come. A replay of its stored steps builds this up again.

    A run from before steps were stored has it whole, as a checkpoint. It starts from that.
    """

    format: Literal[1] = 1
    # As they were when the run first started. A resumed run covers the same stretch of time.
    started: str
    last_run: str
    last_status: str | None

    iterations: int = 0
    # By id, not by position: a run can be resumed after its workflow was corrected.
    results: dict[str, Any] = Field(default_factory=dict)
    loop: Loop | None = None
    # With objectives and no steps: the conversation, and the tool calls still to be made.
    messages: list[dict[str, Any]] = Field(default_factory=list)
    pending: list[dict[str, Any]] = Field(default_factory=list)

    @classmethod
    def restore(cls, checkpoint: Any) -> Self:
        try:
            return cls.model_validate(checkpoint)
        except ValidationError:
            message = "This run's checkpoint was not made by this workflow engine. Start a new run."
            raise AgentError("cannot_resume", message, 409) from None


class StepStore(Protocol):
    """Where a run keeps its steps' results, by name: with the supervisor, or in memory."""

    id: str
    checkpoint: Any

    @property
    def is_waiting(self) -> bool: ...

    def has(self, name: str) -> bool: ...

    def is_last(self, name: str) -> bool:
        """Whether the supervisor has stored this step, and none after it."""

    async def once(self, name: str, work: Callable[[], Awaitable[Any]], shown: Any = None) -> Any:
        """The stored result, or else that of `work`, once it is stored."""

    async def wait(self, wait: Wait) -> Any: ...


class MemorySteps:
    """For a direct call. A pod overrides `keep`, to write the results to its journal."""

    is_waiting = False

    def __init__(self, run_id: str, results: dict[str, Any], checkpoint: Any = None) -> None:
        self.id, self.checkpoint = run_id, checkpoint
        self._results = results

    def has(self, name: str) -> bool:
        return name in self._results

    def is_last(self, name: str) -> bool:
        return False

    async def once(self, name: str, work: Callable[[], Awaitable[Any]], shown: Any = None) -> Any:
        if name not in self._results:
            self._results[name] = await work()
            await self.keep()
        return self._results[name]

    async def wait(self, wait: Wait) -> Any:
        if wait.by:
            message = "`ask` needs a supervisor, to take the answer. Deploy this to one."
            raise AgentError("no_supervisor", message, 503)
        return await self.once(wait.name, partial(asyncio.sleep, wait.seconds or 0))

    async def keep(self) -> None:
        """Called after each new result."""


@dataclass
class Execution:
    ctx: Context
    workflow: Workflow
    input: dict[str, Any]
    progress: Progress
    records: Records
    evaluator: Evaluator
    store: StepStore

    async def state(self, values: dict[str, Any] | None = None) -> dict[str, Any]:
        if values is None:
            values = await asyncio.to_thread(self.records.values)
        return {"status": self.progress.last_status, **values, "last_run": self.progress.last_run}

    async def evaluate(
        self, formula: Formula, item: Any = None, values: dict[str, Any] | None = None
    ) -> Any:
        scope = {
            "input": self.input,
            "state": await self.state(values) if formula.uses("state") else None,
            "steps": self.progress.results,
            "item": item,
            "run": {"id": self.records.run_id, "started": self.progress.started},
        }
        return await self.evaluator.evaluate(formula, scope)

    def check_iterations(self, needed: int) -> None:
        most, used = self.workflow.max_iterations, self.progress.iterations
        if used + needed > most:
            message = (
                f"the run has used {used} of its {most} iterations, and needs {needed} more. "
                "Raise `constraints.max_iterations`, or give it less to do."
            )
            raise AgentError("max_iterations", message, 422)

    async def begin(self, label: dict[str, Any], action: str, inputs: dict[str, Any]) -> None:
        """Report that a step starts. In step mode, first wait until the run is resumed."""
        if self.ctx.run and self.ctx.run.step_mode:
            known = {"inputs": inputs, "state": await self.state(), "steps": self.progress.results}
            shown = {key: {k: _preview(v) for k, v in part.items()} for key, part in known.items()}
            await self.ctx.run.pause({"type": "step", **label, "action": action, **shown})
        await self.report("step_started", label | {"action": action})

    async def report(self, kind: str, facts: dict[str, Any]) -> None:
        await asyncio.to_thread(self.log, kind, facts)
        if self.ctx.run:
            await self.ctx.run.emit({"type": kind, **facts})

    def log(self, kind: str, facts: dict[str, Any]) -> None:
        append_history(self.ctx.workspace, {"run": self.records.run_id, "type": kind, **facts})

    def summarise(self, error: BaseException) -> str:
        return self.ctx.runtime.redactor.text(str(error))[:_LONGEST_ERROR]

    @contextmanager
    def attributing_errors(self, position: str, label: dict[str, Any]) -> Iterator[None]:
        """Add the step's name to any AgentError raised inside. The error keeps its code."""
        try:
            yield
        except _StepFailed:
            raise
        except AgentError as error:
            # A missing tool must not look to the caller like a missing agent or export.
            status = 502 if error.status == 404 else error.status
            details = (error.details if isinstance(error.details, dict) else {}) | label
            message = f"Step {position}: {error.message}"
            raise _StepFailed(error.code, message, status, details) from None


class _StepFailed(AgentError):
    pass


def _preview(value: Any) -> Any:
    if len(text := as_text(value)) <= _LONGEST_PREVIEW:
        return value
    return f"{text[:_LONGEST_PREVIEW]}... ({len(text):,} characters in all)"
