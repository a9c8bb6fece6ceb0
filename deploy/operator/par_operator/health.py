"""Reads from Deployments and their pods whether a resource is ready, and if not, why."""

from collections.abc import Iterator

from par_operator.config import Json
from par_operator.resource import Problem

_STARTING_REASONS = (None, "ContainerCreating", "PodInitializing", "CrashLoopBackOff")


def check_rollout(deployments: list[Json], pods: list[Json]) -> None:
    """Raises a Problem until every pod is of the current spec, and ready."""
    for deployment in deployments:
        status, wanted = deployment.get("status", {}), deployment["spec"]["replicas"]
        counts = [status.get(key, 0) for key in ("replicas", "updatedReplicas", "readyReplicas")]
        is_seen = status.get("observedGeneration") == deployment["metadata"]["generation"]
        if is_seen and counts == [wanted] * 3:
            continue
        selector = deployment["spec"]["selector"]["matchLabels"].items()
        own = [pod for pod in pods if selector <= pod["metadata"]["labels"].items()]
        for fault in _faults(status, own) if is_seen else ():
            raise fault
        name = deployment["metadata"]["name"]
        raise Problem("Progressing", f"Waiting for the pods of the Deployment {name}.")


def _faults(status: Json, pods: list[Json]) -> Iterator[Problem]:
    for pod in sorted(pods, key=lambda pod: pod["metadata"]["creationTimestamp"], reverse=True):
        yield from _pod_faults(pod["metadata"]["name"], pod.get("status", {}))
    for condition in status.get("conditions", []):
        state = condition["type"], condition["status"]
        if state in (("ReplicaFailure", "True"), ("Progressing", "False")):
            yield Problem(condition["reason"], condition["message"])


def _pod_faults(name: str, status: Json) -> Iterator[Problem]:
    for condition in status.get("conditions", []):
        if (condition["type"], condition["status"]) == ("PodScheduled", "False"):
            yield Problem("Unschedulable", f"{name}: {condition.get('message', '')}")
    for container in status.get("containerStatuses", []):
        if container["ready"]:
            continue
        state = container.get("state", {})
        waiting = state.get("waiting", {})
        if waiting.get("reason") not in _STARTING_REASONS:
            yield Problem(waiting["reason"], f"{name}: {waiting.get('message', '')}")
        if ended := state.get("terminated") or container.get("lastState", {}).get("terminated"):
            if ended.get("reason") == "OOMKilled":
                yield Problem("OOMKilled", f"{name} ran out of memory. Raise spec.resources.")
            output = ended.get("message", "").strip()
            yield Problem("PodFailed", f"{name} exited with {ended['exitCode']}: {output}")
