"""Has the `builder` agent write a workflow."""

import aiohttp

from par_operator.config import Json
from par_operator.resource import Problem, Resource

WORKFLOW = "workflow.yaml"
_TIMEOUT = aiohttp.ClientTimeout(total=31 * 60, sock_connect=15)
# Statuses that are not retried, as that would only spend tokens. Others may be temporary.
_FINAL_STATUSES = (400, 413, 422, 500)
_LARGEST_WORKFLOW = 256 * 1024


def build_request(agent: Resource) -> Json:
    request = {"description": agent.spec["description"], "name": agent.name, "kind": "workflow"}
    if "input" in agent.spec:
        request["examples"] = [{"input": agent.spec["input"]}]
    return request


class Builder:
    def __init__(self, url: str, token: str) -> None:
        self._url = f"{url}/agents/builder/exports/build"
        self._headers = {"Authorization": f"Bearer {token}"}

    async def build(self, request: Json) -> tuple[str, Json]:
        """The workflow's text, and the defaults of its inputs."""
        try:
            async with (
                aiohttp.ClientSession(timeout=_TIMEOUT) as session,
                session.post(self._url, json=request, headers=self._headers) as reply,
            ):
                answer = await reply.json()
        except (aiohttp.ClientError, TimeoutError, ValueError) as error:
            message = f"The builder did not answer: {error or type(error).__name__}"
            raise Problem("BuilderUnavailable", message, retry=True) from None
        if reply.status in _FINAL_STATUSES:
            raise Problem("BuildFailed", answer["error"]["message"])
        if reply.status != 200:
            raise Problem("BuilderUnavailable", answer["error"]["message"], retry=True)
        if not answer["valid"]:
            errors = [f"{e['error_message']} {e['suggested_fix']}" for e in answer["errors"]]
            raise Problem("BuildFailed", " ".join(errors))
        text = next(each["code"] for each in answer["artifacts"] if each["filename"] == WORKFLOW)
        if len(text.encode()) > _LARGEST_WORKFLOW:
            raise Problem("BuildFailed", "The workflow is over 256 KB. Ask for less.")
        inputs = answer["spec"]["inputs"]
        return text, {e["name"]: e["default"] for e in inputs if e["default"] is not None}
