"""One run in progress: its values, its checkpoint, and how it reports."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Literal, Protocol, Self

from pydantic import BaseModel, Field, ValidationError

from apkg_tools.workflow_format.definition import Formula, Workflow
from par_wire.errors import AgentError
from par_worker._workflow.evaluator import Evaluator
from par_worker._workflow.prompts import as_text
from par_worker._workflow.records import Records, append_history
from par_worker.context import Context

_LONGEST_PREVIEW = 20_000
_LONGEST_ERROR = 1000


class Loop(BaseModel):
    """A `for_each` in progress. Its items are stored, so that a resume uses the same ones."""

    step: str
    items: list[Any]
    done: int = 0
    results: list[Any] = Field(default_factory=list)


class Progress(BaseModel):
    """How far a run has come. This is what its checkpoint holds."""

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


class Checkpoints(Protocol):
    """Where a run that can be resumed keeps its progress: `ctx.run`, or a pod's journal."""

    id: str
    checkpoint: Any

    async def save(self, checkpoint: Any) -> None: ...


@dataclass
class Execution:
    ctx: Context
    workflow: Workflow
    input: dict[str, Any]
    progress: Progress
    records: Records
    evaluator: Evaluator
    checkpoints: Checkpoints | None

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

    async def save(self) -> None:
        if self.checkpoints:
            await self.checkpoints.save(self.progress.model_dump())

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
