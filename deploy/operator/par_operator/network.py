"""Who can reach a pod, and what it can reach: NetworkPolicies, and the route from outside."""

import math
from collections.abc import Collection

from par_operator.config import Config, Json
from par_operator.resource import GROUP, KIND_LABEL, NAME_LABEL, Resource

HTTP_PORT, GRPC_PORT, PEER_PORT, WORKFLOW_PORT = 8000, 18000, 7000, 8001
CLIENT_LABEL = f"{GROUP}/client-of"
ROUTE_KINDS = {"ingress": "Ingress", "gateway": "HTTPRoute"}
# A call may wait 60 s for its agent to start, and PAR's own 504 should come before the proxy's.
_TIMEOUT_MARGIN = 70
_DNS = {"ports": [{"port": 53, "protocol": "UDP"}, {"port": 53, "protocol": "TCP"}]}


def agent_policy(
    agent: Resource, config: Config, callers: Collection[str], callees: Collection[str]
) -> Json:
    """An Agent's NetworkPolicy. A rule with no peers is left out, as it would admit everyone."""
    ingress, egress = [], []
    if clients := config.network_policy.clients:
        ingress.append({"from": clients, "ports": _ports(HTTP_PORT, GRPC_PORT)})
    if callers:
        ingress.append({"from": [_agents(callers)], "ports": _ports(PEER_PORT)})
    if callees:
        egress.append({"to": [_agents(callees)], "ports": _ports(PEER_PORT)})
    return _policy(agent, config, ingress, egress)


def workflow_policy(agent: Resource, config: Config) -> Json:
    """A workflow's pod takes no token, so only pods that are labelled for it get in."""
    clients = [{"podSelector": {"matchLabels": {CLIENT_LABEL: agent.name}}}]
    return _policy(agent, config, [{"from": clients, "ports": _ports(WORKFLOW_PORT)}], [])


def route(agent: Resource, config: Config, timeout: float) -> Json:
    """A proxy's default would cut a call off after 15 or 60 s, whatever the agent's `timeout`.

    A limit on silence is raised past that timeout. A limit on the whole reply is switched off,
    since a stream may go on for longer, and PAR ends any other call itself.
    """
    given, path = config.route, f"/agents/{agent.name}"
    silence = math.ceil(timeout) + _TIMEOUT_MARGIN
    annotations = {}
    spec: Json
    if given.kind == "gateway":
        match = {"path": {"type": "PathPrefix", "value": path}}
        rule = {"matches": [match], "backendRefs": [{"name": agent.name, "port": HTTP_PORT}]}
        spec = {"parentRefs": given.parent_refs, "rules": [{**rule, "timeouts": {"request": "0s"}}]}
        spec |= {"hostnames": [given.host]} if given.host else {}
    else:
        annotations = {  # An Ingress has no field for it, and each controller reads only its own.
            "nginx.ingress.kubernetes.io/proxy-read-timeout": str(silence),
            "nginx.org/proxy-read-timeout": f"{silence}s",
            "haproxy.org/timeout-server": f"{silence}s",
            "haproxy.router.openshift.io/timeout": f"{silence}s",
            "projectcontour.io/response-timeout": "infinity",
        }
        backend = {"service": {"name": agent.name, "port": {"name": "http"}}}
        paths = {"paths": [{"path": path, "pathType": "Prefix", "backend": backend}]}
        spec = {"rules": [{"http": paths, **({"host": given.host} if given.host else {})}]}
        spec |= {"ingressClassName": given.class_name} if given.class_name else {}
        if given.tls_secret_name:
            spec["tls"] = [{"secretName": given.tls_secret_name, "hosts": [given.host]}]
    made = agent.child(ROUTE_KINDS[given.kind], spec=spec)
    made["metadata"]["annotations"] = annotations | given.annotations
    return made


def _policy(resource: Resource, config: Config, ingress: list[Json], egress: list[Json]) -> Json:
    spec = {
        "podSelector": {"matchLabels": resource.labels},
        "policyTypes": ["Ingress", "Egress"],
        "egress": [_DNS, *egress, *config.network_policy.egress],
        **({"ingress": ingress} if ingress else {}),
    }
    return resource.child("NetworkPolicy", spec=spec)


def _agents(names: Collection[str]) -> Json:
    named = {"key": NAME_LABEL, "operator": "In", "values": sorted(names)}
    return {"podSelector": {"matchLabels": {KIND_LABEL: "Agent"}, "matchExpressions": [named]}}


def _ports(*numbers: int) -> list[Json]:
    return [{"port": number, "protocol": "TCP"} for number in numbers]
