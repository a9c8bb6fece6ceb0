"""What `build` takes and returns."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, StringConstraints

from par_builder.examples import Example
from par_builder.files import Content, Files
from par_builder.generation.spec import AgentName, Spec
from par_builder.repair.records import ErrorReport
from par_worker.model import Usage

Status = Literal["passed", "failed", "warning", "not_run"]


class BuildExample(Example):
    input: dict[str, Any] = Field(default_factory=dict)


class BuildRequest(BaseModel):
    model_config = ConfigDict(extra="forbid")

    description: Annotated[
        str, StringConstraints(strip_whitespace=True, min_length=1, max_length=10_000)
    ]
    self_improve: bool = Field(False, description="Repair the code if it fails.")
    examples: list[BuildExample] = Field([], max_length=100)
    files: Files = Field({}, description="Sample data.")
    name: AgentName | None = Field(None, description="In place of the model's choice.")
    kind: Literal["python", "workflow"] | None = Field(None, description="The same.")


class Artifact(BaseModel):
    filename: str
    language: str
    code: Content


class Check(BaseModel):
    name: str
    status: Status
    detail: str


class Build(BaseModel):
    spec: Spec
    artifacts: list[Artifact]
    valid: bool = Field(description="No check failed. See `checks` for those that were not run.")
    errors: list[ErrorReport]
    checks: list[Check]
    examples: list[Example] = Field(description="What to try the deployed agent on.")
    usage: Usage
