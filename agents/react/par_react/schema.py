"""What a caller sends, and what it gets back."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, field_validator

from par_react.project import Project
from par_worker import AgentError
from par_worker.files import Artifact, Binary, decode_files
from par_worker.model import Usage

Status = Literal["completed", "gave_up", "budget_exhausted"]
Reason = Literal["finished", "steps", "tokens", "time", "loop", "unreadable", "model_error"]


class Request(BaseModel):
    model_config = ConfigDict(extra="forbid")

    goal: str = Field(max_length=100_000, description="What to find out or to change.")
    files: dict[str, str | Binary] = Field(
        default_factory=dict, max_length=100_000, description="The project, by relative path."
    )
    persona: str = Field(default="coder", description="coder, reviewer or architect.")
    max_turns: int = Field(default=30, ge=1, le=1000, description="Steps, workers' included.")

    @field_validator("goal")
    @classmethod
    def _says_something(cls, goal: str) -> str:
        if not goal.strip():
            raise ValueError("say what to find out or to change")
        return goal

    def project(self) -> Project:
        try:
            return Project(decode_files(self.files), {})
        except ValueError as error:
            raise AgentError("invalid_input", f"files: {error}.", status=422) from None


class Step(BaseModel):
    turn: int
    agent: str
    thought: str = ""
    action: str | None = Field(description="None when the reply had no action that could be read.")
    input: dict[str, Any] = Field(default_factory=dict)
    observation: str
    ok: bool


class Outcome(BaseModel):
    status: Status
    reason: Reason
    answer: str
    verified: list[str] = Field(default_factory=list)
    unknown: list[str] = Field(default_factory=list)


class Result(Outcome):
    steps: list[Step]
    artifacts: list[Artifact]
    diff: str
    usage: Usage
    trajectory: str = Field(description="The full record's path in the agent's workspace.")
