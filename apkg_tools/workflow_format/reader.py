"""Reads a workflow file."""

from pathlib import Path

from apkg_tools.parsing.findings import Findings
from apkg_tools.parsing.text_files import read_text
from apkg_tools.parsing.yaml_tree import parse_yaml
from apkg_tools.workflow_format.definition import DEFAULT_ACTIONS, DEFAULT_TURNS, Workflow
from apkg_tools.workflow_format.keys import WORKFLOW
from apkg_tools.workflow_format.steps import read_steps


def read_workflow(path: Path) -> Workflow:
    """The checked workflow. Raises a PackageError that lists every error."""
    findings = Findings(path.name)
    return parse_workflow(read_text(path, findings), findings)


def parse_workflow(text: str, findings: Findings) -> Workflow:
    workflow = check_workflow(text, findings)
    findings.raise_errors()
    assert workflow is not None
    return workflow


def check_workflow(text: str, findings: Findings) -> Workflow | None:
    """The workflow, or None if it has errors, which are added to `findings`."""
    document = parse_yaml(text, findings)
    values = WORKFLOW.read(document, "", findings) if document else None
    if values is None:
        return None
    objectives = tuple(
        filter(None, (text and text.strip() for text in values.get("objectives", ())))
    )
    steps = read_steps(values.get("steps", []), findings)
    # An empty `steps:` is an error. Read as no steps, it would hand every tool to a model.
    if not steps and not findings.failed("") and ("steps" in findings.lines or not objectives):
        fix = "Add `steps: [{id: fetch, tool: list_mail}]`, or give `objectives` and no `steps`."
        findings.error("steps", f"there is nothing to do. {fix}")
    constraints = values.get("constraints", {})
    most = constraints.get("max_iterations", DEFAULT_ACTIONS if steps else DEFAULT_TURNS)
    if (certain := sum(not (step.when or step.for_each) for step in steps)) > most:
        message = f"is {most}, but {certain} steps always run. Raise it."
        findings.error("constraints.max_iterations", message)
    if findings.failed(""):
        return None
    description = values.get("description", "").strip()
    timeout, longest_reply = constraints.get("timeout"), constraints.get("max_reply_tokens")
    return Workflow(description, objectives, steps, most, timeout, longest_reply)
