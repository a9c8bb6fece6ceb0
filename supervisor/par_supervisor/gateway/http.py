"""The public HTTP port. Calls to agents take this plain ASGI path; the rest goes to the API."""

import asyncio
import json
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from urllib.parse import unquote

from starlette.types import ASGIApp, Receive, Scope, Send

from par_supervisor.agents.agent import ManagedAgent
from par_supervisor.agents.fleet import Fleet
from par_supervisor.agents.states import State
from par_supervisor.auth.access import Access
from par_supervisor.core.logs import logged_as
from par_supervisor.core.settings import Settings
from par_supervisor.gateway.exports import ProxiedExport
from par_supervisor.gateway.proxy import end_with
from par_supervisor.gateway.routes import ProxiedRoute
from par_wire.errors import AgentError, unavailable
from par_wire.http.connection import ON_DISCONNECT
from par_wire.http.exchange import exchange_of
from par_wire.http.messages import ClientGone, RequestIds, send_json
from par_wire.tickets import ANONYMOUS


class Gateway:
    def __init__(self, settings: Settings, access: Access, fleet: Fleet, api: ASGIApp) -> None:
        self._agents = fleet.agents
        self._access = access
        self._api = api
        self._max_body = settings.max_body
        secure = settings.tls_cert or (settings.public_url or "").startswith("https:")
        self._scheme = b"https" if secure else b"http"
        self._ids = RequestIds()
        # Paths under /agents/NAME that end in the supervisor, in full or as b"/first/".
        # The app finds the agent and the caller in its scope's state, as `agent` and `principal`.
        self.agent_routes: dict[bytes, ASGIApp] = {}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers: dict[bytes, bytes] = dict(scope["headers"])
        offered = headers.get(b"x-request-id")
        request_id = self._ids.choose(offered.decode("latin-1") if offered else None)
        try:
            self._access.check_site(headers.get(b"host"), headers.get(b"origin"))
            parts = scope["raw_path"].split(b"/", 3)
            if len(parts) == 4 and parts[1] == b"agents":
                if scope["type"] == "http":
                    scope[ON_DISCONNECT] = exchange_of(receive).task.cancel
                name, path = parts[2].decode("latin-1"), b"/" + parts[3]
                principal = self._access.identify(headers.get(b"authorization"))
                with self._access.calling(name, principal):
                    agent = self._agents[name]
                    await self._to_agent(
                        scope, receive, send, headers, agent, path, principal, request_id
                    )
            else:
                scope["state"]["request_id"] = request_id
                with logged_as(request_id), self._while_token_lasts(scope, headers):
                    await self._api(scope, receive, send)
        except AgentError as error:
            await end_with(error, scope, receive, send, request_id)
        except (ClientGone, asyncio.CancelledError):
            pass

    def _while_token_lasts(
        self, scope: Scope, headers: dict[bytes, bytes]
    ) -> AbstractContextManager[object]:
        """Ends an upload or a stream of the API when its token is revoked."""
        if not scope["path"].startswith(("/v1/", "/mcp")):
            return nullcontext()
        principal = self._access.identify(headers.get(b"authorization"))
        if principal == ANONYMOUS:
            return nullcontext()
        return self._access.grant(self._access.policy.check_token, principal)

    async def _to_agent(
        self,
        scope: Scope,
        receive: Receive,
        send: Send,
        headers: dict[bytes, bytes],
        agent: ManagedAgent,
        path: bytes,
        principal: str,
        request_id: str,
    ) -> None:
        length = int(headers[b"content-length"]) if b"content-length" in headers else None
        if (export := _export_named(agent, path)) is not None:
            agent.catalogue.public_export(export)
            if scope.get("method") != "POST":
                raise AgentError("method_not_allowed", "Call an export with POST.", 405)
            call = ProxiedExport(scope, receive, send, agent, path, principal, request_id)
            await call.run(export, length, self._max_body, headers.get(b"traceparent"))
            return
        if app := self.agent_routes.get(path) or self.agent_routes.get(
            path[: path.find(b"/", 1) + 1]
        ):
            scope["state"].update(agent=agent, principal=principal, request_id=request_id)
            await app(scope, receive, send)
            return
        scope["headers"] = [
            (key, value)
            for key, value in scope["headers"]
            if key != b"authorization" or self._access.identify(value) == ANONYMOUS
        ]
        route = ProxiedRoute(scope, receive, send, agent, path, principal, request_id)
        if scope["type"] != "http":
            await route.run(length, self._scheme)
        elif path == b"/health":
            await self._health(route, length)
        else:
            await route.run_observed(length, self._scheme, headers.get(b"traceparent"))

    async def _health(self, route: ProxiedRoute, length: int | None) -> None:
        """A health check neither wakes an agent, nor keeps it up, nor waits for it."""
        agent = route.agent
        if await agent.router.probe(partial(route.run, length, self._scheme)):
            return
        if agent.state is not State.IDLE:
            raise unavailable(agent.name, "has no worker that answers")
        await send_json(route.send, json.dumps({"status": "idle", "name": agent.name}).encode())


def _export_named(agent: ManagedAgent, path: bytes) -> str | None:
    if path.startswith(b"/exports/"):
        name = path[9:].decode("latin-1")
        if "%" in name:
            name = unquote(name)
        # A self-serving agent may have routes of its own there.
        return (
            name if name in agent.catalogue.declared or not agent.revision.manifest.main else None
        )
    if (
        path == b"/invoke"
        and (export := agent.catalogue.declared.get("invoke"))
        and export.whole_body
    ):
        return "invoke"
    return None
