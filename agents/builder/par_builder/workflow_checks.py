"""Checks a folder's manifest and workflow, and its tool steps against the tools that exist."""

import tempfile
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from jsonschema import Draft202012Validator, SchemaError, ValidationError
from jsonschema.validators import validator_for
from referencing import Registry
from referencing.exceptions import Unresolvable

from apkg_tools.code_check import check_code
from apkg_tools.errors import PackageError
from apkg_tools.manifest import Manifest
from apkg_tools.reader import Draft
from apkg_tools.workflow_format.definition import ALL_TOOLS, Step, Workflow
from apkg_tools.workflow_format.language import is_template
from apkg_tools.workflow_format.reader import read_workflow
from par_builder.files import Project, text_of
from par_worker import Context
from par_worker.steps import in_step
from par_worker.tools import Tool


def read_project(project: Project, *, with_code: bool = False) -> tuple[Manifest, Workflow | None]:
    """Reads the manifest and workflow as a deploy would. Raises PackageError."""
    with tempfile.TemporaryDirectory() as scratch:
        for name in project:
            path = Path(scratch, name)
            try:
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_text(text_of(project, name), encoding="utf-8")
            except OSError as error:
                raise PackageError(f"{name}: {error.strerror}. Rename it.") from None
        draft = Draft(Path(scratch))
        if with_code:
            check_code(draft)
        manifest = draft.finish().manifest
        workflow = read_workflow(Path(scratch, manifest.workflow)) if manifest.workflow else None
    return manifest, workflow


def tool_steps(project: Project) -> list[Step]:
    _, workflow = read_project(project)
    return [step for step in workflow.steps if step.tools] if workflow else []


async def check_workflow_project(ctx: Context, project: Project) -> list[str]:
    # A step, as the problems go into a prompt, and jsonschema finds some in no fixed order.
    return await in_step(ctx, "check workflow", partial(_problems, ctx), project)


async def _problems(ctx: Context, project: Project) -> list[str]:
    try:
        steps = tool_steps(project)
    except PackageError as error:
        return str(error).splitlines()
    tools = {tool.name: tool for tool in await ctx.tools.list()} if steps else {}
    return [f"step {step.id}: {text}" for step in steps for text in _tool_problems(step, tools)]


def _tool_problems(step: Step, tools: Mapping[str, Tool]) -> Iterator[str]:
    for name in step.tools:
        if name not in tools and name != ALL_TOOLS:
            yield f"no server lists the tool {name}. They list: {', '.join(tools) or 'nothing'}."
        elif not step.asks_model:  # Otherwise a model picks the arguments, on each run.
            arguments = step.inputs.source.get("input", {})
            yield from (f"{name}: {text}" for text in _misfits(arguments, tools[name].input_schema))


def _misfits(arguments: Any, schema: Mapping[str, Any]) -> Iterator[str]:
    """Checks arguments against a tool's schema. For a template, only its presence is checked."""
    known = schema.get("properties")
    if isinstance(arguments, dict) and known is not None and not schema.get("additionalProperties"):
        for name in sorted(arguments.keys() - known.keys()):
            yield f"it has no argument {name!r}. It takes: {', '.join(known) or 'none'}."
    kind = validator_for(schema, Draft202012Validator)
    try:
        kind.check_schema(dict(schema))
        # An empty registry: a reference in a server's schema is never fetched.
        errors = list(kind(schema, registry=Registry()).iter_errors(arguments))
    except (SchemaError, Unresolvable):
        yield "its schema can't be read, so the step can't be checked."
        return
    for error in filter(_is_certain, errors):
        place = ".".join(map(str, error.absolute_path))
        yield f"{place}: {error.message}." if place else f"{error.message}."


def _is_certain(error: ValidationError) -> bool:
    if isinstance(error.instance, str) and is_template(error.instance):
        return False
    branches: dict[object, bool] = {}
    for cause in error.context or ():
        branch = cause.relative_schema_path[0]
        branches[branch] = branches.get(branch, False) or _is_certain(cause)
    return all(branches.values())
