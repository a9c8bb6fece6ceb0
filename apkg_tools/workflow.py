"""Checks the outline of the file that a manifest's `workflow` names."""

from pathlib import Path

from apkg_tools.findings import Findings
from apkg_tools.scalars import DURATION, EXPORT_NAME, TEXT, count
from apkg_tools.shapes import FreeForm, Key, ListOf, MapOf, Record
from apkg_tools.text_files import read_text
from apkg_tools.yaml_tree import parse_yaml

_ACTIONS = ("tool", "agent", "read", "write", "set")
_STEP = Record(
    {
        "id": Key(EXPORT_NAME, "How later steps refer to this one.", required="fetch"),
        "tool": Key(TEXT, "An MCP tool to call."),
        "agent": Key(FreeForm(), "An agent to call."),
        "read": Key(TEXT, "A workspace file to read."),
        "write": Key(TEXT, "A workspace file to write."),
        "set": Key(MapOf(FreeForm(), "{seen: 1}"), "State to store."),
        "instruction": Key(TEXT, "What the model is to do."),
        "input": Key(FreeForm(), "The action's input."),
        "when": Key(TEXT, "The step runs only if this is true."),
        "for_each": Key(FreeForm(), "The step runs once for each item."),
        "retries": Key(count(0, 1000), "Further attempts after a failure."),
    }
)
_CONSTRAINTS = Record(
    {
        "max_iterations": Key(count(1, 10**9), "The most steps in one run."),
        "timeout": Key(DURATION, "The longest run."),
    }
)
_EXAMPLE_STEPS = "[{id: fetch, tool: list_mail}]"
_WORKFLOW = Record(
    {
        "description": Key(TEXT, "What the workflow does."),
        "objectives": Key(ListOf(TEXT, "[Send one summary]"), "What a run is to achieve."),
        "constraints": Key(_CONSTRAINTS, "Limits on a run."),
        "steps": Key(ListOf(_STEP, _EXAMPLE_STEPS), "What to do.", required=_EXAMPLE_STEPS),
    }
)


def check_workflow(path: Path, findings: Findings) -> None:
    document = parse_yaml(read_text(path, findings), findings)
    workflow = _WORKFLOW.read(document, "", findings) if document else None
    seen = set()
    for index, step in enumerate((workflow or {}).get("steps", [])):
        key = f"steps[{index}]"
        if findings.failed(key):
            continue
        actions = [action for action in _ACTIONS if action in step]
        if len(actions) > 1:
            findings.error(key, f"has {' and '.join(actions)}. Give each a step of its own.")
        elif not actions and "instruction" not in step:
            findings.error(key, f"does nothing. Add one of {', '.join(_ACTIONS)} or instruction.")
        if step["id"] in seen:
            findings.error(f"{key}.id", f"another step is named {step['id']}. Rename one.")
        seen.add(step["id"])
