"""The parts that every pod of ours has in common."""

from par_operator.config import Config, Json
from par_operator.resource import ROLE_LABEL, Resource

SERVER = "server"
_USER = 10001


def variables(**values: str) -> list[Json]:
    """Environment variables, with `$` escaped: Kubernetes would expand $(NAME) to a secret."""
    return [{"name": name, "value": value.replace("$", "$$")} for name, value in values.items()]


def secret_variables(resource: Resource) -> list[Json]:
    return [
        {"name": each["name"], "valueFrom": {"secretKeyRef": each["secretKeyRef"]}}
        for each in resource.spec.get("secrets", [])
    ]


def merged(*lists: list[Json]) -> list[Json]:
    """Join lists of variables. Of two with the same name, the later wins."""
    return list({each["name"]: each for some in lists for each in some}.values())


def probe(path: str, period: int, failures: int) -> Json:
    return {
        "httpGet": {"path": path, "port": "http"},
        "periodSeconds": period,
        "timeoutSeconds": 5,
        "failureThreshold": failures,
    }


def claimed(claim_name: str) -> Json:
    return {"persistentVolumeClaim": {"claimName": claim_name}}


def claim(resource: Resource, config: Config, suffix: str) -> Json:
    """A PersistentVolumeClaim with no owner, so that deleting the resource leaves the data."""
    given = resource.spec.get("storage", {})
    spec: Json = {
        "accessModes": ["ReadWriteOnce"],
        "resources": {"requests": {"storage": given.get("size", config.storage.size)}},
    }
    if class_name := given.get("className", config.storage.class_name):
        spec["storageClassName"] = class_name
    made = resource.child("PersistentVolumeClaim", suffix, spec=spec)
    del made["metadata"]["ownerReferences"]
    return made


def service(resource: Resource, ports: dict[str, int], suffix: str = "", **more: str) -> Json:
    spec = {
        "selector": resource.labels | {ROLE_LABEL: SERVER},
        "ports": [{"name": name, "port": port} for name, port in ports.items()],
    }
    return resource.child("Service", suffix, spec=spec | more)


def deployment(
    resource: Resource,
    config: Config,
    container: Json,
    volumes: dict[str, tuple[str, Json]],
    *,
    role: str = SERVER,
    replicas: int = 1,
    rolling: bool = False,
    read_only: tuple[str, ...] = (),
) -> Json:
    """`volumes` gives each one's path and source. Unless `rolling`, the old pod goes first."""
    volumes = {"temp": ("/tmp", {"emptyDir": {}}), **volumes}
    container = {
        "name": "par",
        "image": config.image,
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        },
        "volumeMounts": [
            {"name": name, "mountPath": path, "readOnly": name in read_only}
            for name, (path, _) in volumes.items()
        ],
        **container,
    }
    pod = {
        "containers": [container],
        "volumes": [{"name": name, **source} for name, (_, source) in volumes.items()],
        "imagePullSecrets": config.image_pull_secrets,
        "automountServiceAccountToken": False,
        # A Service called `par` would otherwise set PAR_PORT.
        "enableServiceLinks": False,
        "terminationGracePeriodSeconds": 50,
        "securityContext": {
            "runAsNonRoot": True,
            "runAsUser": _USER,
            "runAsGroup": _USER,
            "fsGroup": _USER,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
    }
    labels = resource.labels | {ROLE_LABEL: role}
    strategy: Json = {"type": "Recreate"}
    if rolling:
        strategy = {"type": "RollingUpdate", "rollingUpdate": {"maxUnavailable": 0, "maxSurge": 1}}
    spec = {
        "replicas": replicas,
        "strategy": strategy,
        "revisionHistoryLimit": 2,
        "selector": {"matchLabels": labels},
        "template": {"metadata": {"labels": labels}, "spec": pod},
    }
    return resource.child("Deployment", "" if role == SERVER else f"-{role}", spec=spec)
