"""Turns every Agent's `calls` into one Agent's keys and NetworkPolicy."""

import base64
import hmac
import json
import secrets

from apkg_tools.manifest import ALL_AGENTS
from par_operator import network
from par_operator.cluster import Cluster
from par_operator.config import Config, Json
from par_operator.resource import Resource

PODS_SERVICE = "-pods"
# No Agent's name has a dot, so none of their Secrets can have this name.
_ROOT_SECRET = "par.root-key"


async def root_key(cluster: Cluster) -> bytes:
    """Get or create the key from which each caller and callee's shared key is derived."""
    secret = await cluster.get("Secret", _ROOT_SECRET) or await cluster.create(
        {
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": {"name": _ROOT_SECRET},
            "data": _encoded(key=secrets.token_hex(32)),
        }
    )
    return base64.b64decode(secret["data"]["key"])


def token_secret(agent: Resource) -> Json:
    token = f"par_{secrets.token_urlsafe(32)}"
    return agent.child("Secret", "-token", data=_encoded(token=token))


def access_objects(
    agent: Resource, config: Config, root: bytes, calls: dict[str, list[str]]
) -> list[Json]:
    """The Agent's Secret of peer keys and its NetworkPolicy, given every Agent's `calls`."""

    def allows(caller: str, callee: str) -> bool:
        return callee in calls[caller] or ALL_AGENTS in calls[caller]

    def key(caller: str, callee: str) -> str:
        return hmac.digest(root, f"{caller}>{callee}".encode(), "sha256").hex()

    callers = {name: key(name, agent.name) for name in calls if allows(name, agent.name)}
    callees = {
        name: {
            "host": f"{name}{PODS_SERVICE}.{config.namespace}.svc",
            "port": network.PEER_PORT,
            "key": key(agent.name, name),
        }
        for name in calls
        if allows(agent.name, name)
    }
    peers = json.dumps({"format": 1, "callers": callers, "callees": callees}, sort_keys=True)
    return [
        agent.child("Secret", "-peers", data=_encoded(**{"peers.json": peers})),
        network.agent_policy(agent, config, callers, callees),
    ]


def _encoded(**texts: str) -> dict[str, str]:
    return {name: base64.b64encode(text.encode()).decode() for name, text in texts.items()}
