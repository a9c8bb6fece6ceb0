"""The typed plan of an agent."""

import keyword
import re
import sys
from collections.abc import Collection
from typing import Annotated, Any, Literal, Self

import yaml
from pydantic import AfterValidator, BaseModel, Field, model_validator

from apkg_tools.errors import PackageError
from par_builder.files import FileName
from par_builder.generation.needs import Dependency, HostName, SecretName
from par_builder.workflow_checks import read_project

JsonType = Literal["string", "integer", "number", "boolean", "array", "object"]
PYTHON_TYPES: dict[JsonType, type] = {
    "string": str,
    "integer": int,
    "number": float,
    "boolean": bool,
    "array": list,
    "object": dict,
}
AgentName = Annotated[str, Field(pattern=r"^[a-z0-9]([a-z0-9-]{0,48}[a-z0-9])?$")]
# Names that the generated entry point uses itself, so no input may have them.
_RESERVED_NAMES = {"ctx", "files", "logic", "run_in_session"}
_IN_PYTHON_EXEC = re.compile(r"(numpy|pandas|matplotlib)( *>=? *[\d.]+)?", re.IGNORECASE)


def _check_parameter(name: str) -> str:
    if keyword.iskeyword(name) or name in _RESERVED_NAMES:
        raise ValueError(f"{name} is reserved; choose another name")
    return name


class Output(BaseModel):
    name: str = Field(max_length=100)
    type: JsonType = "string"
    description: str = ""


class Input(BaseModel):
    name: Annotated[str, Field(pattern=r"^[a-z][a-z0-9_]{0,63}$"), AfterValidator(_check_parameter)]
    type: JsonType = "string"
    description: str = ""
    default: Any = None
    example: Any = None

    @model_validator(mode="after")
    def _values_have_the_type(self) -> Self:
        allowed = {PYTHON_TYPES[self.type], type(None), *([int] if self.type == "number" else [])}
        if not {type(self.default), type(self.example)} <= allowed:
            raise ValueError(f"its default and example must be of type {self.type}")
        return self


class Spec(BaseModel):
    name: AgentName
    description: str = Field("", max_length=1000)
    kind: Literal["python", "workflow"]
    inputs: list[Input] = Field([], max_length=30)
    outputs: list[Output] = Field([], max_length=30)
    files: list[FileName] = Field([], max_length=100)
    tools: list[str] = []
    missing_tools: list[str] = []
    schedule: str | None = None
    timezone: str = "UTC"
    runs_code: bool = False
    dependencies: list[Dependency] = Field([], max_length=20)
    hosts: list[HostName] = Field([], max_length=20)
    secrets: list[SecretName] = Field([], max_length=20)

    @model_validator(mode="after")
    def _prefer_python_exec(self) -> Self:
        """What Python or python-exec has already needs no install, and so no approval."""
        # On the index, a name such as `statistics` is a stranger's package.
        self.dependencies = [n for n in self.dependencies if n not in sys.stdlib_module_names]
        is_there = self.dependencies and all(map(_IN_PYTHON_EXEC.fullmatch, self.dependencies))
        if is_there and not (self.hosts or self.secrets):
            self.dependencies, self.runs_code = [], True
        return self

    @property
    def has_needs(self) -> bool:
        """If so, its code runs in its own worker, which the manifest holds to just these."""
        return bool(self.dependencies or self.hosts or self.secrets)

    def problems(self, tools: Collection[str], has_examples: bool) -> list[str]:
        found = [f"tools: no server lists {name}." for name in self.tools if name not in tools]
        if self.tools and self.kind == "python":
            found.append("kind: only a workflow can use tools.")
        if self.files and self.kind == "workflow":
            found.append("files: only a python agent reads data files.")
        if self.has_needs and self.kind == "workflow":
            found.append("kind: only a python agent has dependencies, hosts or secrets.")
        if len({each.name for each in self.inputs}) < len(self.inputs):
            found.append("inputs: two have the same name.")
        for each in self.inputs:
            is_needed = not (has_examples or self.tools or self.missing_tools)
            if is_needed and each.example is None and each.default is None:
                found.append(f"inputs: {each.name} has no example.")
        for name in self.files:
            if name.endswith(".py") or name in ("agent.yaml", "requirements.txt", ".env"):
                found.append(f"files: {name} can't be a data file.")
        try:  # Check the schedule, as a Python agent since there is no workflow yet.
            read_project({"agent.yaml": self.model_copy(update={"kind": "python"}).manifest({})})
        except PackageError as error:
            found += str(error).splitlines()
        return found

    def manifest(self, scheduled_input: Any) -> str:
        keys: dict[str, Any] = {"name": self.name, "version": "1.0.0"}
        keys["description"] = self.description
        if self.kind == "python":
            keys["exports"] = [{"name": "run", "handler": "main:run"}]
            keys["network"] = self.hosts or False
            needs = {"dependencies": self.dependencies, "secrets": self.secrets}
            keys |= {key: names for key, names in needs.items() if names}
            if self.has_needs and self.files:
                keys["workdir"] = "package"
        else:
            keys |= {"workflow": "workflow.yaml", "model": "gateway"}
        if self.runs_code:
            keys["calls"] = ["python-exec"]
        if self.schedule:
            when = {"cron": self.schedule, "timezone": self.timezone}
            keys["mode"] = "scheduled"
            keys["schedules"] = [when | {"export": "run", "input": scheduled_input}]
        return as_yaml(keys)


def as_yaml(value: Any) -> str:
    return yaml.safe_dump(value, sort_keys=False, allow_unicode=True, width=100)
