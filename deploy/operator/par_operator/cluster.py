"""The operator's requests to the API server, all within its own namespace."""

import json
from typing import Any

import kr8s
from kr8s.asyncio import Api

from par_operator.config import Json
from par_operator.resource import KINDS, Problem, Resource, now

_MANAGER = "par-operator"


class Cluster:
    def __init__(self, api: Api, namespace: str) -> None:
        self._api = api
        self._namespace = namespace

    async def get(self, kind: str, name: str) -> Json | None:
        return await self._request("GET", kind, name) or None

    async def list(self, kind: str, labels: dict[str, str] | None = None) -> list[Json]:
        selector = ",".join(f"{key}={value}" for key, value in (labels or {}).items())
        found = await self._request("GET", kind, params={"labelSelector": selector})
        return [each for each in found["items"] if "deletionTimestamp" not in each["metadata"]]

    async def create(self, new: Json) -> Json:
        return await self._request("POST", new["kind"], json=new)

    async def owned(self, owner: Resource, kind: str, name: str) -> Json | None:
        """Get the object, if it exists. Raises a Problem if it is not this owner's."""
        existing = await self.get(kind, name)
        if existing and not owner.owns(existing):
            message = (
                f"The {kind} {name} exists and is not this {owner.kind}'s. Rename one of the two."
            )
            raise Problem("NameTaken", message, retry=True)
        return existing

    async def apply(self, owner: Resource, wanted: Json) -> Json:
        await self.owned(owner, wanted["kind"], wanted["metadata"]["name"])
        return await self.overwrite(wanted)

    async def overwrite(self, wanted: Json) -> Json:
        return await self._request(
            "PATCH",
            wanted["kind"],
            wanted["metadata"]["name"],
            params={"fieldManager": _MANAGER, "force": "true", "fieldValidation": "Strict"},
            headers={"Content-Type": "application/apply-patch+yaml"},
            content=json.dumps(wanted, ensure_ascii=False).encode(),
        )

    async def ensure(self, owner: Resource, wanted: Json) -> None:
        """Create the object if it is missing. Later changes to it are left to the user."""
        if not await self.owned(owner, wanted["kind"], wanted["metadata"]["name"]):
            await self.create(wanted)

    async def prune(self, owner: Resource, kind: str, name: str) -> None:
        if (existing := await self.get(kind, name)) and owner.owns(existing):
            await self._request("DELETE", kind, name)

    async def save(self, resource: Resource) -> None:
        """Store its status, and post an event for each condition that changed."""
        if resource.status != resource.body.get("status"):
            patch = [
                {"op": "test", "path": "/metadata/uid", "value": resource.uid},
                {"op": "add", "path": "/status", "value": resource.status},
            ]
            await self._request(
                "PATCH",
                resource.kind,
                f"{resource.name}/status",
                headers={"Content-Type": "application/json-patch+json"},
                content=json.dumps(patch),
            )
            resource.body["status"] = json.loads(json.dumps(resource.status))
        while resource.pending_events:
            await self.create(_event(resource, self._namespace, resource.pending_events.pop(0)))

    async def _request(self, method: str, kind: str, name: str = "", **options: Any) -> Json:
        """Returns the reply, or {} if the object to get or delete does not exist."""
        version, plural = KINDS[kind]
        url = f"{plural}/{name}".rstrip("/")
        try:
            async with self._api.call_api(
                method, version=version, namespace=self._namespace, url=url, **options
            ) as reply:
                answer: Json = reply.json()
                return answer
        except kr8s.ServerError as error:
            missing = error.response is not None and error.response.status_code == 404
            if missing and name and method in ("GET", "DELETE"):
                return {}
            message = f"The API server refused {method} {url}: {error}"
            raise Problem("Refused", message, retry=True) from None


def _event(resource: Resource, namespace: str, condition: Json) -> Json:
    is_fine = condition["status"] == "True" or condition["reason"] in ("Progressing", "Building")
    return {
        "apiVersion": "v1",
        "kind": "Event",
        "metadata": {"generateName": f"{resource.name}."},
        "involvedObject": resource.reference | {"namespace": namespace},
        "type": "Normal" if is_fine else "Warning",
        "reason": condition["reason"],
        "message": condition["message"],
        "source": {"component": _MANAGER},
        "firstTimestamp": now(),
        "lastTimestamp": now(),
        "count": 1,
    }
