"""Decides how an Agent is laid out, and refuses a layout that would split its state."""

import json
from dataclasses import dataclass

from apkg_tools.errors import PackageError
from apkg_tools.manifest import Manifest
from apkg_tools.manifest.overrides import apply_overrides, read_grants
from par_operator.resource import Problem, Resource

MOUNTS = "/mnt/par"
_ONE_POD = "Use one replica and no autoscaling."


@dataclass(frozen=True)
class Plan:
    manifest: Manifest  # With the overrides.
    overrides: dict[str, str]
    replicated: bool

    @property
    def needs_scheduler(self) -> bool:
        """Whether one more pod must run the schedules and cycles, which replicas never do."""
        acts_alone = bool(self.manifest.schedules) or self.manifest.mode == "autonomous"
        return self.replicated and acts_alone


def plan_for(agent: Resource, packaged: Manifest) -> Plan:
    spec = agent.spec
    if packaged.name != agent.name:
        message = f"The package is the agent {packaged.name}. Give the Agent that name."
        raise Problem("NameMismatch", message)
    overrides: dict[str, str] = dict(spec.get("config", {}))
    if "calls" in spec:
        overrides["calls"] = json.dumps(spec["calls"])
    if any(key.partition(".")[0] == "mounts" for key in overrides):
        message = "A pod has no folder of the host to mount. Name a claim under spec.mounts."
        raise Problem("InvalidConfig", message)
    for mount in spec.get("mounts", []):
        mode = ":rw" if mount.get("writable") else ""
        overrides[f"mounts.{mount['name']}"] = f"{MOUNTS}/{mount['name']}{mode}"
    try:
        manifest = apply_overrides(packaged, overrides)
        grants = read_grants(overrides)
    except PackageError as error:
        raise Problem("InvalidConfig", str(error)) from None
    if grants.auto_rollback:  # After a rollback, the pod's next start would refuse its version.
        message = "A pod serves only the package that spec.package names. Remove auto_rollback."
        raise Problem("InvalidConfig", message)
    given = {each["name"] for each in spec.get("secrets", [])}
    if manifest.model == "gateway":  # The pod's supervisor gives it these.
        given |= {"OPENAI_API_KEY", "ANTHROPIC_API_KEY"}
    if missing := [name for name in manifest.secrets if name not in given]:
        message = f"The package needs the secret {', '.join(missing)}. Add it to spec.secrets."
        raise Problem("MissingSecret", message)
    if spec.get("anonymous"):
        overrides["anonymous"] = "true"
    replicated = spec.get("replicas", 1) > 1 or "autoscaling" in spec
    if replicated:
        _check_can_replicate(manifest, spec.get("workspace", {}))
    return Plan(manifest, overrides, replicated)


def _check_can_replicate(manifest: Manifest, workspace: dict[str, object]) -> None:
    if manifest.affinity:
        message = (
            f"Calls with one {manifest.affinity} must reach one process, and a Service can't see "
            f"to that. {_ONE_POD} For several workers in that pod, set config.replicas."
        )
    elif manifest.subscriptions:
        message = f"It subscribes to topics, whose messages are stored in one pod. {_ONE_POD}"
    elif manifest.workflow and not any(workspace.values()):
        message = f"A workflow writes to its workspace. {_ONE_POD} Or set spec.workspace."
    else:
        return
    raise Problem("PodLocalState", message)
