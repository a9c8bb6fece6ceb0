"""The workflow.yaml of an agent that uses tools or a model."""

import json
from collections.abc import Iterable
from typing import Any

from pydantic import BaseModel, Field

from par_builder.generation.spec import Spec, as_yaml
from par_builder.prompts import ask_until_usable, prompt
from par_builder.workflow_checks import check_workflow_project, read_project
from par_worker import Context
from par_worker.tools import Tool

WORKFLOW = "workflow.yaml"


class Steps(BaseModel):
    steps: list[dict[str, Any]] = Field(min_length=1, max_length=100)


def describe_tools(tools: Iterable[Tool]) -> str:
    lines = [json.dumps(tool.for_model(), ensure_ascii=False) for tool in tools]
    return "\n".join(lines) or "(none)"


async def write_workflow(
    ctx: Context, spec: Spec, manifest: str, description: str, tools: list[Tool], lessons: str
) -> tuple[str, list[str]]:
    """Has the model write the workflow. Returns its text, and its remaining problems."""

    def as_text(answer: Steps) -> str:
        return as_yaml({"description": spec.description, "steps": answer.steps})

    async def check(answer: Steps) -> list[str]:
        project = {"agent.yaml": manifest, WORKFLOW: as_text(answer)}
        if problems := await check_workflow_project(ctx, project):
            return problems
        _, workflow = read_project(project)
        assert workflow is not None
        used = {name for step in workflow.steps for name in step.tools}
        read = {key for variable, key in workflow.reads if variable == "input" and key}
        undeclared = read - {each.name for each in spec.inputs}
        return [
            *(f"The tool {name} is not in the spec." for name in sorted(used - set(spec.tools))),
            *(f"input.{name} is not in the spec's inputs." for name in sorted(undeclared)),
        ]

    text = prompt(
        "workflow",
        interpreter="\n" + prompt("interpreter") if spec.runs_code else "",
        tools=describe_tools(tool for tool in tools if tool.name in spec.tools),
        description=description,
        spec=spec.model_dump_json(exclude_defaults=True),
        lessons=lessons,
    )
    answer, problems = await ask_until_usable(ctx, text, Steps, check)
    return as_text(answer) if answer else "", problems
