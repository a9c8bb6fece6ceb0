"""What a caller sends and gets back, and the operator's settings."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, field_validator

from par_worker.files import Artifact, Binary, decode_files
from par_worker.model import Usage

Status = Literal["completed", "partial", "failed", "rejected", "budget_exhausted"]


class Request(BaseModel):
    model_config = ConfigDict(extra="forbid")

    goal: str = Field(pattern=r"\S", max_length=100_000)
    files: dict[str, str | Binary] = Field({}, description="Relative paths and their content.")
    approve_plan: bool = Field(False, description="Whether each plan waits for approval.")

    @field_validator("files")
    @classmethod
    def _are_readable(cls, files: dict[str, str | Binary]) -> dict[str, str | Binary]:
        decode_files(files)
        return files


class Task(BaseModel):
    """A leaf of a plan, and what became of it."""

    id: str
    goal: str
    agent: str | None = None
    export: str | None = None
    input: dict[str, Any] | None = None
    needs: list[str] = []
    plan: int = Field(description="Which plan it belongs to, counted from 1.")
    state: Literal["done", "failed", "skipped", "impossible"] = "skipped"
    output: Any = None
    error: str | None = None


class Result(BaseModel):
    status: Status
    answer: str
    tasks: list[Task]
    artifacts: list[Artifact]
    usage: Usage


class Message(BaseModel):
    message: str = Field(pattern=r"\S", max_length=100_000, description="The goal.")
    conversation_history: list[dict[str, Any]] = Field([], description="Shown to the planner.")


class Answer(Result):
    text: str


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid")

    planner: str = "planner"
    max_replans: int = Field(2, ge=0)
    max_parallel: int = Field(4, ge=1)
    task_timeout: float = Field(3600, gt=0)
    require_approval: bool = False
    approval_by: Literal["caller", "approver"] = "caller"
    approval_timeout: float = Field(7 * 86400, gt=0)
    success: dict[str, dict[str, Any]] = {}
