"""Upgrades a one-pod Agent inside its running pod, since a second pod can't share its data folder.

Its package and config, together a release, are in a Secret and not in the pod's template. A pod
starts from that Secret, and then follows its mounted copy.
"""

import base64
import time

import aiohttp

from par_operator.agent import objects
from par_operator.agent.plan import Plan
from par_operator.cluster import Cluster
from par_operator.config import Json
from par_operator.network import HTTP_PORT
from par_operator.resource import GROUP, Problem, Resource

CONDITION = "GaplessUpgrade"
# On the Secret, it grows with each release. On a pod, it is the release that the pod was made for.
_SERIAL = f"{GROUP}/release"
_TIMEOUT = aiohttp.ClientTimeout(total=10)
_IN_PLACE = (
    "A new package or config is rolled out inside the running pod, and loses no call. "
    "A change to the pod itself has a gap, as only one pod at a time can use its data folder."
)


async def publish(cluster: Cluster, agent: Resource, plan: Plan) -> int:
    """Store the release that the spec asks for. Returns its serial number."""

    def secret(serial: int) -> Json:
        more = {"release": serial, "release_folder": objects.RELEASE_FOLDER}
        texts = objects.release_variables(agent, plan, **more)
        data = {name: base64.b64encode(text.encode()).decode() for name, text in texts.items()}
        made = agent.child("Secret", objects.RELEASE_SECRET, data=data)
        made["metadata"]["annotations"] = {_SERIAL: str(serial)}
        return made

    stored = await cluster.owned(agent, "Secret", agent.name + objects.RELEASE_SECRET)
    serial = _serial(stored) if stored else 0
    if not stored or stored.get("data") != secret(serial)["data"]:
        # From the clock, so that it still grows if the Secret was deleted.
        serial = max(serial + 1, int(time.time()))
        await cluster.overwrite(secret(serial))
    return serial


def stamp(agent: Resource, wanted: Json, existing: Json | None, serial: int) -> None:
    """Keep the pod, unless the spec changed while it was down: a crash loop would delay the fix."""
    if existing and (old := _serial(existing["spec"]["template"])):
        is_new_spec = agent.status.get("observedGeneration") != agent.body["metadata"]["generation"]
        if existing.get("status", {}).get("readyReplicas") or not is_new_spec:
            serial = old
    wanted["spec"]["template"]["metadata"]["annotations"] = {_SERIAL: str(serial)}


def report_gap(agent: Resource, plan: Plan, before: Json | None, after: Json) -> None:
    """Say whether the latest change of spec interrupts the agent."""
    was_serving = before and before.get("status", {}).get("readyReplicas")
    is_replaced = before and before["spec"]["template"] != after["spec"]["template"]
    reported = {(it["type"], it["observedGeneration"]) for it in agent.status["conditions"]}
    if plan.replicated:
        agent.report(CONDITION, True, "Rolling", "Each new pod is ready before an old one stops.")
    elif was_serving and is_replaced:
        message = (
            "This change needs a new pod, and the agent is down until that is ready. The old pod "
            f"stops first, as only one at a time can use the claim {agent.name}-data."
        )
        agent.report(CONDITION, False, "PodReplaced", message)
    elif (CONDITION, agent.body["metadata"]["generation"]) not in reported:
        agent.report(CONDITION, True, "InPlace", _IN_PLACE)


async def check_served(cluster: Cluster, agent: Resource, pods: list[Json], serial: int) -> None:
    """Raises a Problem until each pod that was made for an earlier release serves this one."""
    for pod in pods:
        if _serial(pod) == serial or not pod.get("status", {}).get("podIP"):
            continue
        name, said = pod["metadata"]["name"], await _ask(cluster, agent, pod)
        if said["release"] != serial:
            message = f"{name} serves as before, until the kubelet hands it the change."
            raise Problem("Progressing", message, retry=True)
        if said["error"]:
            message = f"{name} still serves the earlier version. {said['error']}"
            raise Problem("UpgradeFailed", message, retry=True)
        if not said["serving"]:
            raise Problem("Progressing", f"{name} is starting the new workers.", retry=True)


async def _ask(cluster: Cluster, agent: Resource, pod: Json) -> Json:
    secret = await cluster.get("Secret", f"{agent.name}-token") or {}
    token = base64.b64decode(secret.get("data", {}).get("token", "")).decode().strip()
    address = pod["status"]["podIP"]
    url = f"http://{f'[{address}]' if ':' in address else address}:{HTTP_PORT}/v1/release"
    try:
        async with (
            aiohttp.ClientSession(timeout=_TIMEOUT, raise_for_status=True) as session,
            session.get(url, headers={"Authorization": f"Bearer {token}"}) as reply,
        ):
            said: Json = await reply.json()
            return said
    except (aiohttp.ClientError, TimeoutError, ValueError) as error:
        message = (
            f"The operator can't ask {pod['metadata']['name']} what it serves: "
            f"{str(error) or 'no answer'}. The chart's networkPolicy.clients must admit the "
            f"operator, and after a change to {agent.name}-token the pod needs a restart."
        )
        raise Problem("PodUnreachable", message, retry=True) from None


def _serial(holder: Json) -> int:
    return int(holder["metadata"].get("annotations", {}).get(_SERIAL, 0))
