"""An Agent's Deployments and autoscaler."""

import json
import math

from par_operator import pods
from par_operator.agent.plan import MOUNTS, Plan
from par_operator.config import Config, Json
from par_operator.network import GRPC_PORT, HTTP_PORT, PEER_PORT
from par_operator.resource import Resource

SCHEDULER = "scheduler"
RELEASE_SECRET = "-release"
RELEASE_FOLDER = "/run/par-release"
_DATA = "/var/lib/par"
_PEERS = "/run/par"
_SUPERVISOR_MIB = 384
_SETUP_MIB = 2048  # The default of --build-memory.
_SUPERVISOR_CPU = 0.5
# Long enough for DNS and the Ingress to drop a pod before it refuses connections.
_PRE_STOP_SECONDS = 5
_KEY_OF_SERVERS = {
    "MODEL_ENDPOINTS": "MODEL_API_KEYS",
    "MCP_SERVERS": "MCP_TOKENS",
    "OPENAI_BASE_URL": "OPENAI_API_KEY",
    "ANTHROPIC_BASE_URL": "ANTHROPIC_API_KEY",
}


def deployment(
    agent: Resource, config: Config, plan: Plan, role: str = pods.SERVER, replicas: int = 1
) -> Json:
    """The serving pods, or the one pod of the role SCHEDULER. Only replicas keep no data."""
    is_replica = plan.replicated and role == pods.SERVER
    container = _container(agent, config, plan, is_replica)
    if is_replica:
        container["lifecycle"] = {"preStop": {"sleep": {"seconds": _PRE_STOP_SECONDS}}}
    # Replicas can't write to a workspace unless the spec sets one up.
    is_read_only = plan.replicated and not any(agent.spec.get("workspace", {}).values())
    read_only = ["peers", "workspace"] if is_read_only else ["peers"]
    read_only.append("release")
    mounts = agent.spec.get("mounts", [])
    read_only += [f"mount-{each['name']}" for each in mounts if not each.get("writable")]
    return pods.deployment(
        agent,
        config,
        container,
        _volumes(agent, plan, persistent=not is_replica),
        role=role,
        replicas=replicas,
        rolling=is_replica,
        read_only=tuple(read_only),
    )


def autoscaler(agent: Resource) -> Json:
    given = agent.spec["autoscaling"]
    target = {"type": "Utilization", "averageUtilization": given["cpuPercent"]}
    spec = {
        "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": agent.name},
        "minReplicas": given["minReplicas"],
        "maxReplicas": given["maxReplicas"],
        "metrics": [{"type": "Resource", "resource": {"name": "cpu", "target": target}}],
    }
    return agent.child("HorizontalPodAutoscaler", spec=spec)


def release_variables(agent: Resource, plan: Plan, **more: object) -> dict[str, str]:
    """The variables that give a pod its package and config. `more` goes into its description."""
    package = agent.spec["package"]
    pod = {
        "format": 1,
        "agent": agent.name,
        "digest": f"sha256:{package['sha256']}",
        "peers_file": f"{_PEERS}/peers.json",
        "peer_port": PEER_PORT,
        "overrides": plan.overrides,
        **more,
    }
    # Variables, not arguments: an agent can read command lines, and a URL may hold a credential.
    return {
        "PAR_PACKAGES": f"{package['url']}#sha256={package['sha256']}",
        "PAR_POD": json.dumps(pod, sort_keys=True),
    }


def _container(agent: Resource, config: Config, plan: Plan, is_replica: bool) -> Json:
    secrets = pods.secret_variables(agent)
    settings = pods.variables(HOME="/tmp", PAR_DATA_DIR=_DATA, PAR_ISOLATION=config.isolation)
    release = release_variables(agent, plan, replica=is_replica)
    if plan.replicated:
        settings += pods.variables(**release)
    else:  # See release.py.
        for name in release:
            source = {"secretKeyRef": {"name": agent.name + RELEASE_SECRET, "key": name}}
            settings.append({"name": name, "valueFrom": source})
    if secrets:
        settings += pods.variables(PAR_PASS_ENV=",".join(each["name"] for each in secrets))
    if config.route.public_url:
        settings += pods.variables(PAR_PUBLIC_URL=config.route.public_url)
    token = {"secretKeyRef": {"name": f"{agent.name}-token", "key": "token"}}
    settings.append({"name": "PAR_ADMIN_TOKEN", "valueFrom": token})
    model = [*config.model_variables, *pods.variables(MODEL_NAME=config.model_name)]
    # The chart's keys are for the chart's endpoints alone.
    replaced = {_KEY_OF_SERVERS.get(each["name"]) for each in secrets}
    model = [each for each in model if each["name"] not in replaced]
    ports = {"http": HTTP_PORT, "grpc": GRPC_PORT, "peers": PEER_PORT}
    return {
        "command": ["par-supervisor", "serve", "--host", "0.0.0.0", "--bundled", "none"],
        "env": pods.merged(model if plan.manifest.model else [], secrets, settings),
        "ports": [{"name": name, "containerPort": port} for name, port in ports.items()],
        "resources": _resources(agent, plan),
        "startupProbe": pods.probe("/healthz", period=2, failures=60),
        "readinessProbe": pods.probe("/readyz", period=2, failures=3),
        "livenessProbe": pods.probe("/healthz", period=10, failures=6),
    }


def _resources(agent: Resource, plan: Plan) -> Json:
    """The pod's resources: by default, enough for the supervisor and each worker's limit."""
    each, workers = plan.manifest.resources, plan.manifest.replicas
    memory = math.ceil(each.memory * workers / 2**20)
    if plan.manifest.setup:  # It runs in the pod, before the workers.
        memory = max(memory, _SETUP_MIB)
    limits = {
        "cpu": f"{math.ceil((each.cpu * workers + _SUPERVISOR_CPU) * 1000)}m",
        "memory": f"{memory + _SUPERVISOR_MIB}Mi",
    }
    given = agent.spec.get("resources", {})
    # Kubernetes fills in a missing request from its limit, and refuses one above it.
    asked = {"cpu": "250m", "memory": f"{_SUPERVISOR_MIB}Mi"}
    asked = {name: amount for name, amount in asked.items() if name not in given.get("limits", {})}
    return {
        "limits": limits | given.get("limits", {}),
        "requests": asked | given.get("requests", {}),
    }


def _volumes(agent: Resource, plan: Plan, persistent: bool) -> dict[str, tuple[str, Json]]:
    volumes = {
        "data": (_DATA, pods.claimed(f"{agent.name}-data") if persistent else {"emptyDir": {}}),
        "peers": (_PEERS, {"secret": {"secretName": f"{agent.name}-peers"}}),
    }
    if not plan.replicated:
        volumes["release"] = RELEASE_FOLDER, {"secret": {"secretName": agent.name + RELEASE_SECRET}}
    path = f"{_DATA}/workspaces/{agent.name}"
    if claim_name := agent.spec.get("workspace", {}).get("claimName"):
        volumes["workspace"] = path, pods.claimed(claim_name)
    elif plan.replicated:
        volumes["workspace"] = path, {"emptyDir": {}}
    for mount in agent.spec.get("mounts", []):
        name = mount["name"]
        volumes[f"mount-{name}"] = f"{MOUNTS}/{name}", pods.claimed(mount["claimName"])
    return volumes
