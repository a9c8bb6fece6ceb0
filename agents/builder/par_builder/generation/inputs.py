"""The inputs that a new agent is tried and scheduled with, and what only its user can supply."""

from collections.abc import Sequence
from typing import Any

from par_builder.examples import Example, brief
from par_builder.generation.records import BuildRequest
from par_builder.generation.spec import Spec
from par_builder.repair.analyzer import SUPPLY_FILE
from par_builder.repair.records import Fault


def examples_to_try(spec: Spec, request: BuildRequest) -> list[Example]:
    """The caller's examples; else the spec's example values, with no result expected."""
    defaults = _defaults(spec)
    made_up = {each.name: each.example for each in spec.inputs if each.example is not None}
    fields = [each.name for each in spec.outputs] if spec.kind == "python" else []
    if not request.examples:
        return [Example(input=made_up | defaults, fields=fields)]
    return [each.model_copy(update={"input": defaults | each.input}) for each in request.examples]


def scheduled_input(spec: Spec, request: BuildRequest) -> dict[str, Any]:
    """The input for scheduled runs: the caller's example or defaults, never invented values."""
    return _defaults(spec) | (request.examples[0].input if request.examples else {})


def missing_prerequisite(
    spec: Spec, request: BuildRequest, tool_problems: Sequence[str]
) -> tuple[Fault, str, str, str] | None:
    """Its fault, kind, cause and fix."""
    if spec.missing_tools:
        cause = f"No MCP server lists a tool for: {', '.join(spec.missing_tools)}."
        cause = " ".join([cause, *tool_problems])
        return "environment", "missing_tool", cause, "Add such a server to MCP_SERVERS."
    if missing := [name for name in spec.files if name not in request.files]:
        return "input", "missing_file", f"The file {missing[0]} is missing.", SUPPLY_FILE
    unset = [each.name for each in spec.inputs if each.name not in scheduled_input(spec, request)]
    if spec.schedule and unset:
        cause = f"Each scheduled run needs {', '.join(unset)}, which only you know."
        example = brief({"input": dict.fromkeys(unset, "...")})
        fix = f"Say it in the description, or --example '{example}'."
        return "input", "missing_input", cause, fix
    return None


def _defaults(spec: Spec) -> dict[str, Any]:
    return {each.name: each.default for each in spec.inputs if each.default is not None}
