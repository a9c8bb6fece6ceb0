"""Turns the steps as typed into Steps, and checks that each one's keys fit together."""

import posixpath
import re
from contextlib import suppress
from typing import Any

from apkg_tools.manifest.program import check_schema
from apkg_tools.manifest.surfaces import WORKFLOW_EXPORT, Values
from apkg_tools.parsing.findings import Findings
from apkg_tools.parsing.nodes import Node
from apkg_tools.parsing.scalars import AGENT_NAME, DURATION, EXPORT_NAME
from apkg_tools.workflow_format.definition import ALL_TOOLS, Action, Formula, Step
from apkg_tools.workflow_format.files import problem_with_path
from apkg_tools.workflow_format.formulas import FormulaReader
from apkg_tools.workflow_format.language import is_template

# Each action, with the other keys that a step may combine it with.
_EXTRA_KEYS: dict[Action, tuple[str, ...]] = {
    "tool": ("input", "instruction"),
    "agent": ("input", "export"),
    "read": (),
    "write": ("input",),
    "set": (),
    "instruction": ("input", "schema"),
    "ask": ("schema", "by", "timeout"),
    "sleep": (),
}
_TEMPLATE_KEYS = ("instruction", "read", "write", "set", "ask", "sleep", "input")


def read_steps(typed: list[Values | None], findings: Findings) -> tuple[Step, ...]:
    ids = {values["id"] for values in typed if values and "id" in values}
    if any(findings.failed(f"steps[{index}].id") for index in range(len(typed))):
        return ()  # Going on would also report every reference to the step with the bad id.
    earlier: set[str] = set()
    reader = FormulaReader(findings, earlier, ids)  # sees `earlier` grow
    steps = []
    for index, values in enumerate(typed):
        key = f"steps[{index}]"
        if values and not findings.failed(key) and (action := _action(values, key, findings)):
            if values["id"] in earlier:
                findings.error(f"{key}.id", f"another step is named {values['id']}. Rename one.")
            _check_inputs(action, values, key, findings)
            steps.append(_step(action, values, key, reader))
        if values and "id" in values:
            earlier.add(values["id"])
    return tuple(steps)


def _action(values: Values, key: str, findings: Findings) -> Action | None:
    found = [action for action in _EXTRA_KEYS if action in values]
    if not found:
        findings.error(key, f"does nothing. Add one of: {', '.join(_EXTRA_KEYS)}.")
    elif len(found) > 1 and found != ["tool", "instruction"]:
        findings.error(key, f"has {' and '.join(found)}. Give each a step of its own.")
    else:
        return found[0]
    return None


def _check_inputs(action: Action, values: Values, key: str, findings: Findings) -> None:
    for name in ("input", "export", "schema", "by", "timeout"):
        if name in values and name not in _EXTRA_KEYS[action]:
            fix = "It belongs under `constraints`." if name == "timeout" else "Remove it."
            findings.error(f"{key}.{name}", f"a step with `{action}` has no use for it. {fix}")
    if action in ("ask", "sleep"):
        _check_wait(action, values, key, findings)
    if "schema" in values and "schema" in _EXTRA_KEYS[action]:
        # A worker reads this too, on libraries that may lack jsonschema. Its deploy has checked.
        with suppress(ImportError):
            check_schema(values["schema"], f"{key}.schema", findings)
    if "max_tokens" in values and "instruction" not in values:
        findings.error(f"{key}.max_tokens", "only a step with `instruction` uses it. Remove it.")
    if "when" not in values and f"{key}.when" in findings.lines:
        findings.error(f"{key}.when", "has no value. Give a condition, or remove the key.")
    if "instruction" in values and not values["instruction"].strip():
        findings.error(f"{key}.instruction", "is empty. Say what the model is to do.")
    if action == "tool":
        _check_tool(values, key, findings)
    elif action == "set" and "last_run" in values["set"]:
        findings.error(f"{key}.set.last_run", "is set when a run succeeds. Use another name.")
    elif action == "write" and "input" not in values:
        findings.error(key, "has nothing to write. Add `input` with the file's text.")
    if action in ("read", "write") and not is_template(values[action]):
        path = posixpath.normpath(values[action].replace("\\", "/"))
        if problem := problem_with_path(path, writing=action == "write"):
            findings.error(f"{key}.{action}", problem)


def _check_wait(action: Action, values: Values, key: str, findings: Findings) -> None:
    if "retries" in values:
        findings.error(f"{key}.retries", f"a step with `{action}` has no use for it. Remove it.")
    if action == "sleep" and not is_template(values["sleep"]):
        DURATION.read(Node(values["sleep"]), f"{key}.sleep", findings)
    elif action == "ask" and not values["ask"].strip():
        findings.error(f"{key}.ask", "is empty. Write the question.")


def _check_tool(values: Values, key: str, findings: Findings) -> None:
    tools, arguments = values["tool"], values.get("input", {})
    if not tools:
        findings.error(f"{key}.tool", "is empty. Name a tool.")
    elif "instruction" not in values and (len(tools) > 1 or tools == [ALL_TOOLS]):
        fix = "Name one, or add an `instruction` from which the model picks."
        findings.error(f"{key}.tool", f"stands for several tools. {fix}")
    if not isinstance(arguments, dict) and not (isinstance(arguments, str) and "{{" in arguments):
        findings.error(f"{key}.input", "a tool takes a mapping. Write it like {folder: inbox}.")


def _step(action: Action, values: Values, key: str, reader: FormulaReader) -> Step:
    findings, loops = reader.findings, "for_each" in values
    inputs = {name: values[name] for name in _TEMPLATE_KEYS if name in values}
    agent, export = _callee(values, key, findings) if action == "agent" else ("", "")
    when = values.get("when")
    return Step(
        id=values["id"],
        action=action,
        inputs=reader.value(inputs, key, loops),
        tools=tuple(values.get("tool", ())),
        agent=agent,
        export=export,
        when=None if when is None else reader.condition(when, f"{key}.when", loops),
        for_each=_items(values["for_each"], f"{key}.for_each", reader) if loops else None,
        retries=values.get("retries", Step.retries),
        max_tokens=values.get("max_tokens"),
        schema=values.get("schema"),
        by=values.get("by", Step.by),
        timeout=values.get("timeout"),
    )


def _items(source: Any, key: str, reader: FormulaReader) -> Formula:
    if isinstance(source, str):
        return reader.expression(source, key, has_item=False)
    if not isinstance(source, list):
        reader.findings.error(key, "is not a list. Give one, or an expression like steps.fetch.")
    return reader.value(source, key, has_item=False)


def _callee(values: Values, key: str, findings: Findings) -> tuple[str, str]:
    """The agent and export to call, from `agent` and `export`, or from `agent: NAME.EXPORT`."""
    place = f"{key}.agent"
    name, *joined = re.split(r"[./:]", values["agent"], maxsplit=1)
    if is_template(values["agent"]):
        findings.error(place, "can't be a template. Give each agent a step with a `when`.")
        return "", ""
    if "://" in values["agent"]:
        findings.error(place, "can't be a URL. Call a remote agent from a Python export.")
        return "", ""
    if joined and "export" in values:
        findings.error(place, f"names an export, as `export` does. Write `agent: {name}`.")
    export = joined[0] if joined else values.get("export", WORKFLOW_EXPORT)
    return (
        AGENT_NAME.read(Node(name), place, findings) or "",
        EXPORT_NAME.read(Node(export), place, findings) or "",
    )
