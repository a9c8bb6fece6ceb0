"""Checks that a manifest grants what its workflow needs: a model, tools and calls."""

from apkg_tools.manifest import ALL_AGENTS
from apkg_tools.manifest.surfaces import Values
from apkg_tools.parsing.findings import Findings
from apkg_tools.workflow_format.definition import Workflow


def check_needs(workflow: Workflow, values: Values, findings: Findings, own: Findings) -> None:
    """Also sets the manifest's default `timeout`. `own` takes findings about the workflow file."""
    for export in values["exports"]:
        if export.get("kind") == "workflow" and any(step.waits for step in workflow.steps):
            export["durable"] = True  # Only a run can wait, so a direct call must be one.
    if not values.get("model") and not findings.failed("model", "environment", "secrets"):
        _check_model(workflow, values, own)
    if not findings.failed("calls"):
        _check_calls(workflow, values.get("calls", []), own)
    if workflow.timeout and values.setdefault("timeout", workflow.timeout) < workflow.timeout:
        fix = "Remove it, and it follows the workflow's."
        findings.warn("timeout", f"ends a direct call before its `constraints.timeout` does. {fix}")


def _check_model(workflow: Workflow, values: Values, own: Findings) -> None:
    # An agent may name its own model and MCP servers in variables, in place of the supervisor's.
    variables = {*values.get("environment", {}), *values.get("secrets", [])}
    if not values.get("network", True):
        variables = set()
    fix = "Add `model: gateway` to agent.yaml."
    if not workflow.steps and "MODEL_ENDPOINTS" not in variables:
        own.error("objectives", f"with no steps, a model does the work. {fix}")
    for index, step in enumerate(workflow.steps):
        if step.tools and "MCP_SERVERS" not in variables and not values.get("calls"):
            problem = (
                "needs the supervisor's MCP servers, or an agent in `calls` that has the tool."
            )
            own.error(f"steps[{index}].tool", f"{problem} {fix}")
        elif step.asks_model and "MODEL_ENDPOINTS" not in variables:
            own.error(f"steps[{index}].instruction", f"needs a model. {fix}")


def _check_calls(workflow: Workflow, calls: list[str], own: Findings) -> None:
    missing = [step.agent for step in workflow.steps if step.agent and step.agent not in calls]
    if ALL_AGENTS in calls or not missing:
        return
    fix = f"Write `calls: [{', '.join(dict.fromkeys([*calls, *missing]))}]` in agent.yaml."
    for index, step in enumerate(workflow.steps):
        if step.agent and step.agent not in calls:
            own.error(f"steps[{index}].agent", f"the agent may not call {step.agent}. {fix}")
