"""A LanguageAgent's ConfigMaps and Deployment."""

import json

from apkg_tools.parsing.findings import Findings
from apkg_tools.parsing.nodes import Node
from apkg_tools.parsing.scalars import CRON, TIMEZONE
from par_operator import pods
from par_operator.config import Config, Json
from par_operator.language.builder import WORKFLOW
from par_operator.network import WORKFLOW_PORT
from par_operator.resource import GROUP, Problem, Resource

BUILT_FROM = f"{GROUP}/built-from"
_RESOURCES = {
    "limits": {"cpu": "1", "memory": "768Mi"},
    "requests": {"cpu": "50m", "memory": "192Mi"},
}


def check_schedule(agent: Resource) -> None:
    findings = Findings("")
    for key, shape in (("cron", CRON), ("timezone", TIMEZONE)):
        if key in agent.spec.get("schedule", {}):
            shape.read(Node(agent.spec["schedule"][key]), f"spec.schedule.{key}", findings)
    if findings.errors:
        raise Problem("InvalidSchedule", " ".join(findings.errors))


def code(agent: Resource) -> Json:
    built = agent.status["build"]
    made = agent.child("ConfigMap", "-code", data={WORKFLOW: built["workflow"]})
    made["metadata"]["annotations"] = {BUILT_FROM: built["digest"]}
    return made


def settings(agent: Resource, config: Config) -> Json:
    """The ConfigMap of the pod's settings. The pod rereads it, so a change needs no restart."""
    spec = agent.spec
    values = {
        "schedule": spec.get("schedule"),
        "model": spec.get("model") or config.model_name,
        "input": agent.status["build"]["defaults"] | spec.get("input", {}),
    }
    given = {key: value for key, value in values.items() if value}
    text = json.dumps(given, indent=2, ensure_ascii=False)
    return agent.child("ConfigMap", "-config", data={"config.yaml": text})


def deployment(agent: Resource, config: Config) -> Json:
    own = pods.variables(
        HOME="/tmp",
        AGENT_NAME=agent.name,
        AGENT_MODE="scheduled" if "schedule" in agent.spec else agent.spec.get("mode", "service"),
        AGENT_CODE_PATH="/config",
        WORKSPACE_PATH="/workspace",
        CONFIG_PATH="/run/par/config.yaml",
    )
    container = {
        "command": ["par-worker", "workflow", "--host", "0.0.0.0"],
        "env": pods.merged(config.model_variables, pods.secret_variables(agent), own),
        "ports": [{"name": "http", "containerPort": WORKFLOW_PORT}],
        "resources": agent.spec.get("resources", _RESOURCES),
        "startupProbe": pods.probe("/health", period=2, failures=60),
        "readinessProbe": pods.probe("/health", period=5, failures=3),
        "livenessProbe": pods.probe("/health", period=10, failures=6),
    }
    # Whole folders, as Kubernetes never updates a file that is mounted with `subPath`.
    volumes = {
        "code": ("/config", {"configMap": {"name": f"{agent.name}-code"}}),
        "config": ("/run/par", {"configMap": {"name": f"{agent.name}-config"}}),
        "workspace": ("/workspace", pods.claimed(f"{agent.name}-workspace")),
    }
    return pods.deployment(agent, config, container, volumes, read_only=("code", "config"))
