"""What a tool is, and what it works on."""

from abc import abstractmethod
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

from pydantic import BaseModel, ConfigDict, ValidationError

from par_react.errors import ActionFailed
from par_react.knowledge.service import Knowledge
from par_react.observations import Observations
from par_react.project import Project
from par_react.run import Run
from par_react.schema import Outcome
from par_worker.settings import list_problems
from par_worker.steps import in_step


@dataclass(frozen=True)
class ToolContext:
    """What a tool works on. The manager and each worker have their own."""

    run: Run
    goal: str
    project: Project
    knowledge: Knowledge
    observations: Observations
    start_worker: Callable[[str, Project], Awaitable[Outcome]]


@dataclass(frozen=True)
class Output:
    text: str
    ok: bool = True
    asked_for: bool = False  # the model chose this range, so up to a page is shown whole
    outcome: Outcome | None = None


@dataclass(frozen=True)
class Tool:
    name: str
    description: str
    parameters: Mapping[str, Any]
    perform: Callable[[ToolContext, dict[str, Any]], Awaitable[Output]]

    @property
    def usage(self) -> str:
        required = self.parameters.get("required", ())
        names = self.parameters.get("properties", ())
        return f"{self.name}{{{', '.join(n if n in required else f'{n}?' for n in names)}}}"

    def for_model(self) -> dict[str, Any]:
        return {"name": self.name, "description": self.description, "parameters": self.parameters}


class BuiltIn(BaseModel):
    """The fields are the tool's input, and the docstring is what the model reads about it."""

    model_config = ConfigDict(coerce_numbers_to_str=True)
    name: ClassVar[str]
    # Whether a durable run stores the whole call. Set it if the tool changes nothing and its output
    # can vary. A replay performs the other tools again, which rebuilds the project in memory.
    is_step: ClassVar[bool] = False

    @abstractmethod
    async def perform(self, context: ToolContext) -> Output: ...

    @classmethod
    def tool(cls) -> Tool:
        schema = cls.model_json_schema()
        fields = {
            name: {key: value for key, value in field.items() if key in ("type", "items", "enum")}
            for name, field in schema["properties"].items()
        }
        parameters = {"type": "object", "properties": fields}
        if required := schema.get("required"):
            parameters["required"] = required

        async def perform(context: ToolContext, given: dict[str, Any]) -> Output:
            try:
                # Models fill the fields they don't need with null.
                call = cls.model_validate({k: v for k, v in given.items() if v is not None})
            except ValidationError as error:
                problems = "; ".join(list_problems(error)[:5])
                raise ActionFailed(f"{problems}. Use {tool.usage}.") from None
            if cls.is_step:
                work = partial(cls.perform, context=context)
                return await in_step(context.run.ctx, cls.name, work, call)
            return await call.perform(context)

        tool = Tool(cls.name, " ".join(schema["description"].split()), parameters, perform)
        return tool
