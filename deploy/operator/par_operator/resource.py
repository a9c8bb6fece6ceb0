"""One of our two resources, with the status that a pass of the operator is making for it."""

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
        self.news: list[Json] = []

    def child(self, api_version: str, kind: str, suffix: str = "", **content: object) -> Json:
        """Kubernetes deletes it with this resource, even while the operator is down."""
        owner = {"apiVersion": API_VERSION, "kind": self.kind, "name": self.name, "uid": self.uid}
        metadata = {
            "name": self.name + suffix,
            "labels": self.labels,
            "ownerReferences": [owner | {"controller": True}],
        }
        return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **content}

    def owns(self, other: Json) -> bool:
        """By name, so that one made again takes over what has yet to be deleted, and its claims."""
        labels: Json = other["metadata"].get("labels", {})
        return self.labels.items() <= labels.items()

    def report(self, type: str, holds: bool, reason: str, message: str) -> None:
        """Set a condition. One that says something new is also due as an event."""
        conditions: list[Json] = self.status.setdefault("conditions", [])
        old = next((each for each in conditions if each["type"] == type), None)
        if old is None:
            conditions.append(old := {})
        new = {"type": type, "status": str(holds), "reason": reason, "message": _short(message)}
        if not new.items() <= old.items():
            self.news.append(new)
        if old.get("status") != new["status"]:
            old["lastTransitionTime"] = now()
        old.update(new, observedGeneration=self.body["metadata"]["generation"])


def now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def _short(text: str) -> str:
    """A traceback has its cause at the end."""
    if len(text) <= _LONGEST_MESSAGE:
        return text
    return f"{text[: _LONGEST_MESSAGE // 4]} ... {text[-_LONGEST_MESSAGE * 3 // 4 + 5 :]}"
