"""Refuses the API requests that would read or change one pod as if it were the whole agent."""

from collections.abc import Callable

from starlette.types import ASGIApp, Receive, Scope, Send

from par_supervisor.core.pod import Pod, runs_refused
from par_supervisor.core.settings import is_loopback
from par_wire.errors import AgentError
from par_wire.http.messages import send_error


class Guard:
    def __init__(self, app: ASGIApp, pod: Pod, is_serving: Callable[[], bool]) -> None:
        self._app = app
        self._pod = pod
        self._is_serving = is_serving

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http" and (refusal := self._refusal(scope)):
            await send_error(scope, send, refusal, scope["state"]["request_id"], [])
        else:
            await self._app(scope, receive, send)

    def _refusal(self, scope: Scope) -> AgentError | None:
        pod, path, changes = self._pod, scope["path"], scope["method"] not in ("GET", "HEAD")
        if path == "/readyz" and not self._is_serving():
            message = (
                f"{pod.agent} is not serving in this pod. "
                f"For the cause, run: kubectl describe agent {pod.agent}"
            )
            return AgentError("not_ready", message, 503)
        if path.startswith("/v1/agents") and changes:
            message = f"The operator manages this pod. Run: kubectl edit agent {pod.agent}"
            return AgentError("managed_by_operator", message, 409)
        if not pod.replica or not path.startswith("/v1/"):
            return None
        if path.startswith(("/v1/runs", "/v1/topics")):
            return runs_refused(pod)
        # From loopback, the caller has picked this pod with `kubectl exec` or `port-forward`.
        if changes or not is_loopback((scope.get("client") or [""])[0]):
            message = (
                f"{pod.agent} has several pods, and this would concern only one. Its token is in "
                f"the Secret {pod.agent}-token. To look into one pod, use kubectl port-forward."
            )
            return AgentError("pod_local", message, 409)
        return None
