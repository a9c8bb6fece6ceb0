"""What a caller sends and gets back, and the operator's settings."""

import re
from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from par_worker.model import Usage


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid")


class Export(_Strict):
    agent: str
    export: str
    description: str = ""
    input_schema: dict[str, Any] = {}
    output_schema: dict[str, Any] = {}


class Request(_Strict):
    goal: str = Field(pattern=r"\S", max_length=100_000)
    context: Any = Field(None, description="Text or JSON that the model should know.")
    exports: list[Export] | None = Field(None, description="What the plan may call.")
    results: dict[str, str] = Field({}, description="Values that exist, each with a description.")
    match_methods: bool = Field(True, description="Whether a method's `match` may take the goal.")


class Task(_Strict):
    """A call if it has `agent`. Otherwise it has subtasks, or is `impossible`."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    id: str = Field(pattern=r"^[\w-]+$", max_length=200)
    parent: str | None = None
    goal: str
    agent: str | None = None
    export: str | None = None
    input: dict[str, Any] | None = None
    needs: list[str] = []
    method: str | None = Field(None, description="The method that gives its subtasks.")
    impossible: str | None = Field(None, description="Why no agent can do it.")


class Draft(BaseModel):
    tasks: list[Task] = Field(min_length=1)


class Plan(BaseModel):
    tasks: list[Task]
    usage: Usage


class Method(_Strict):
    description: str = ""
    match: re.Pattern[str] | None = None
    parameters: list[str] = []
    tasks: list[Task] = Field(min_length=1)


class Settings(_Strict):
    methods: dict[str, Method] = {}
    max_tasks: int = Field(30, ge=1, le=200)
    max_depth: int = Field(4, ge=1, le=20)
    max_repairs: int = Field(3, ge=0)
