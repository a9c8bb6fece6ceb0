"""What a caller sends, and what it gets back."""

import base64
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, field_validator

from par_react.errors import ActionFailed
from par_react.project import Content, Project, clean_path
from par_worker import AgentError

Status = Literal["completed", "gave_up", "budget_exhausted"]
Reason = Literal["finished", "steps", "tokens", "time", "loop", "unreadable", "model_error"]


class Binary(BaseModel):
    base64: str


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
        files: dict[str, Content] = {}
        for given, content in self.files.items():
            try:
                path = clean_path(given)
                if path == "." or path in files:
                    raise ActionFailed("Give each file a path of its own.")
                files[path] = content if isinstance(content, str) else _decode(content)
            except ActionFailed as problem:
                message = f"files: {given[:200]!r}: {problem}"
                raise AgentError("invalid_input", message, status=422) from None
        return Project(files, {})


def _decode(file: Binary) -> Content:
    try:
        data = base64.b64decode("".join(file.base64.split()), validate=True)
    except ValueError:
        raise ActionFailed("Its base64 is not valid.") from None
    try:
        return data if b"\0" in data else data.decode()
    except UnicodeDecodeError:
        return data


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


class Artifact(BaseModel):
    filename: str
    language: str
    code: str


class Usage(BaseModel):
    input_tokens: int
    output_tokens: int
    cost: float | None


class Result(Outcome):
    steps: list[Step]
    artifacts: list[Artifact]
    diff: str
    usage: Usage
    trajectory: str = Field(description="The full record's path in the agent's workspace.")
