"""An Agent or LanguageAgent, with the new status that a reconciliation builds for it."""

import copy
from datetime import UTC, datetime

from par_operator.config import Json

GROUP = "par.runtime"
VERSION = "v1alpha1"
API_VERSION = f"{GROUP}/{VERSION}"
KIND_LABEL = f"{GROUP}/kind"
NAME_LABEL = f"{GROUP}/name"
ROLE_LABEL = f"{GROUP}/role"
_LONGEST_MESSAGE = 1000
KINDS = {  # Each kind's API version and plural.
    "Agent": (API_VERSION, "agents"),
    "LanguageAgent": (API_VERSION, "languageagents"),
    "ConfigMap": ("v1", "configmaps"),
    "Deployment": ("apps/v1", "deployments"),
    "Event": ("v1", "events"),
    "HTTPRoute": ("gateway.networking.k8s.io/v1", "httproutes"),
    "HorizontalPodAutoscaler": ("autoscaling/v2", "horizontalpodautoscalers"),
    "Ingress": ("networking.k8s.io/v1", "ingresses"),
    "NetworkPolicy": ("networking.k8s.io/v1", "networkpolicies"),
    "PersistentVolumeClaim": ("v1", "persistentvolumeclaims"),
    "Pod": ("v1", "pods"),
    "Secret": ("v1", "secrets"),
    "Service": ("v1", "services"),
}


class Problem(Exception):
    """Why a resource is not as its spec asks. `retry` is for a cause that may pass by itself."""

    def __init__(self, reason: str, message: str, *, retry: bool = False) -> None:
        super().__init__(message)
        self.reason = reason
        self.retry = retry


class Resource:
    def __init__(self, body: Json) -> None:
        self.body = body
        self.kind: str = body["kind"]
        self.name: str = body["metadata"]["name"]
        self.uid: str = body["metadata"]["uid"]
        self.spec: Json = body["spec"]
        self.status: Json = copy.deepcopy(body.get("status", {}))
        self.labels = {KIND_LABEL: self.kind, NAME_LABEL: self.name}
        self.pending_events: list[Json] = []

    @property
    def reference(self) -> Json:
        return {"apiVersion": API_VERSION, "kind": self.kind, "name": self.name, "uid": self.uid}

    def child(self, kind: str, suffix: str = "", **content: object) -> Json:
        """An object owned by this resource, so Kubernetes deletes it when the resource goes."""
        metadata = {
            "name": self.name + suffix,
            "labels": self.labels,
            "ownerReferences": [self.reference | {"controller": True}],
        }
        return {"apiVersion": KINDS[kind][0], "kind": kind, "metadata": metadata, **content}

    def owns(self, other: Json) -> bool:
        """Goes by labels, not uid, so a recreated resource adopts its old children and claims."""
        labels: Json = other["metadata"].get("labels", {})
        return self.labels.items() <= labels.items()

    def report(self, type: str, holds: bool, reason: str, message: str) -> None:
        """Set a status condition. If it changed, also queue an event."""
        conditions: list[Json] = self.status.setdefault("conditions", [])
        old = next((each for each in conditions if each["type"] == type), None)
        if old is None:
            conditions.append(old := {})
        new = {"type": type, "status": str(holds), "reason": reason, "message": _short(message)}
        if not new.items() <= old.items():
            self.pending_events.append(new)
        if old.get("status") != new["status"]:
            old["lastTransitionTime"] = now()
        old.update(new, observedGeneration=self.body["metadata"]["generation"])


def now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def _short(text: str) -> str:
    """Shorten from the middle, because a traceback has its cause at the end."""
    if len(text) <= _LONGEST_MESSAGE:
        return text
    return f"{text[: _LONGEST_MESSAGE // 4]} ... {text[-_LONGEST_MESSAGE * 3 // 4 + 5 :]}"
