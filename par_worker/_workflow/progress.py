"""How far a run has come. This is what its checkpoint holds."""

from typing import Any, Literal, Self

from pydantic import BaseModel, Field, ValidationError

from par_wire.errors import AgentError


class Loop(BaseModel):
    """A `for_each` in progress. Its items are stored, so that a resume uses the same ones."""

    step: str
    items: list[Any]
    done: int = 0
    results: list[Any] = Field(default_factory=list)


class Progress(BaseModel):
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
