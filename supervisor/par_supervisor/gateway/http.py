"""The public HTTP port. Calls to agents take this plain ASGI path; the rest goes to the API."""

import asyncio
from collections.abc import Awaitable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Protocol
from urllib.parse import unquote

from starlette.types import ASGIApp, Receive, Scope, Send

from par_supervisor.agents.agent import ManagedAgent
from par_supervisor.agents.fleet import Fleet
from par_supervisor.auth.access import Access
from par_supervisor.auth.client_policy import cross_site
from par_supervisor.core.logs import logged_as
from par_supervisor.gateway.cors import admit_page, answer_preflight, is_preflight
from par_supervisor.gateway.exports import proxy_export
from par_supervisor.gateway.hosts import AgentHosts
from par_supervisor.gateway.proxy import AgentRequest, end_with
from par_supervisor.gateway.public import admit_to_public_path
from par_supervisor.gateway.routes import proxy_route
from par_supervisor.gateway.visits import SIGN_IN_PATH, Visits
from par_supervisor.store.sessions import SESSION_PREFIX
from par_wire.errors import AgentError
from par_wire.http.api_pages import ASSETS, send_asset
from par_wire.http.connection import ON_DISCONNECT
from par_wire.http.exchange import exchange_of
from par_wire.http.messages import ClientGone, RequestIds
from par_wire.tickets import ANONYMOUS


class MountedApi(Protocol):
    """An API that takes plain ASGI, and has errors of its own shape."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None: ...

    async def end_with(
        self, error: AgentError, scope: Scope, receive: Receive, send: Send, request_id: str
    ) -> None: ...


class Gateway:
    def __init__(self, access: Access, fleet: Fleet, api: ASGIApp) -> None:
        self._agents = fleet.agents
        self._access = access
        self._api = api
        secure = fleet.settings.tls_cert or (fleet.settings.public_url or "").startswith("https:")
        self._scheme = b"https" if secure else b"http"
        self._agent_at = AgentHosts(fleet.settings).agent_at
        self._visits = Visits(access, secure=bool(secure))
        self._ids = RequestIds()
        # Paths under /agents/NAME that end in the supervisor, in full or as b"/first/".
        # The app finds the agent and the caller in its scope's state, as `agent` and `principal`.
        self.agent_routes: dict[bytes, ASGIApp] = {}
        # By b"/first/" folder. Each finds `principal` and `request_id` in its scope's state.
        self.mounted: dict[bytes, MountedApi] = {}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers: dict[bytes, bytes] = dict(scope["headers"])
        offered = headers.get(b"x-request-id")
        request_id = self._ids.choose(offered.decode("latin-1") if offered else None)
        host, path = headers.get(b"host"), scope["raw_path"]
        name, access, mounted = self._agent_at(host), self._access, None
        own_origin = name is not None
        if name is None and len(parts := path.split(b"/", 3)) == 4 and parts[1] == b"agents":
            name, path = parts[2].decode("latin-1"), b"/" + parts[3]
        elif name is None:
            mounted = self.mounted.get(_first_folder(path))
        origin, known = headers.get(b"origin"), self._agents.get(name or "")
        page = public = None
        try:
            if origin is not None or (known and known.rights.cors):
                page = admit_page(access, scope, receive, headers, name)
            if known and known.rights.public and (own_origin or not self._protocol_at(path)):
                public = admit_to_public_path(access.policy, scope, headers, known.name, path)
            if public is None:
                access.check_site(host, None if page else origin, name, of_agent=own_origin)
            if page and is_preflight(scope, headers):
                await answer_preflight(receive, send, headers)
            elif name is not None and own_origin and path == SIGN_IN_PATH:
                await self._visits.sign_in(name, scope, send)
            elif name is not None:
                if scope["type"] == "http":
                    scope[ON_DISCONNECT] = exchange_of(receive).task.cancel
                principal = access.identify(headers.get(b"authorization"))
                visit = self._visits.take(name, scope, headers) if own_origin else None
                if visit and principal == ANONYMOUS:
                    principal = visit.principal
                with access.calling(name, principal, public, page):
                    self._charge(principal, scope, public=public is not None)
                    agent = self._agents[name]
                    request = AgentRequest(
                        scope,
                        receive,
                        send,
                        headers,
                        agent,
                        path,
                        principal,
                        request_id,
                        own_origin,
                    )
                    if visit is None:
                        await self._to_agent(request)
                    else:
                        with self._visits.lasting(visit):
                            await self._to_agent(request)
            elif mounted:
                principal = access.identify(headers.get(b"authorization"))
                self._charge(principal, scope)
                scope["state"].update(principal=principal, request_id=request_id)
                with logged_as(request_id):
                    await mounted(scope, receive, send)
            else:
                scope["state"]["request_id"] = request_id
                with logged_as(request_id), self._admit_to_api(scope, headers):
                    await self._api(scope, receive, send)
        except AgentError as error:
            if origin and error.status in (401, 405) and is_preflight(scope, headers):
                error = cross_site(name, origin.decode("latin-1"))  # No token could mend it.
            ending = mounted.end_with if mounted else end_with
            await ending(error, scope, receive, send, request_id)
        except (ClientGone, asyncio.CancelledError):
            pass

    def _protocol_at(self, path: bytes) -> ASGIApp | None:
        return self.agent_routes.get(path) or self.agent_routes.get(_first_folder(path))

    def _charge(self, principal: str, scope: Scope, *, public: bool = False) -> None:
        if principal == ANONYMOUS:
            self._access.rates.charge_address(partial(_sender, scope), public=public)
        else:
            self._access.rates.charge_token(principal)

    def _admit_to_api(
        self, scope: Scope, headers: dict[bytes, bytes]
    ) -> AbstractContextManager[object]:
        """Counts the request, and ends an upload or a stream of it when its token is revoked."""
        if (path := scope["path"]).startswith(("/v1/", "/mcp", "/agents", "/metrics")):
            principal = self._access.identify(authorization := headers.get(b"authorization"))
            if scope.get("method") == "GET" and _is_session(authorization):
                self._access.rates.charge_dashboard_read(principal)
            elif principal != ANONYMOUS or path.startswith(("/mcp", "/agents")):
                self._charge(principal, scope)
            if principal != ANONYMOUS:
                return self._access.grant(self._access.policy.check_token, principal)
        return nullcontext()

    def _to_agent(self, request: AgentRequest) -> Awaitable[None]:
        scope, agent, path = request.scope, request.agent, request.path
        if (export := _export_named(agent, path)) is not None:
            agent.catalogue.public_export(export)
            if scope.get("method") != "POST":
                raise AgentError("method_not_allowed", "Call an export with POST.", 405)
            return proxy_export(request, export)
        if path == b"/docs" and scope["type"] == "http" and scope["query_string"] in ASSETS:
            return send_asset(request.send, scope["query_string"])  # A worker may lack the files.
        app = self._protocol_at(path)
        if app and not request.own_origin:
            scope["state"].update(agent=agent, principal=request.principal, request_id=request.id)
            return app(scope, request.receive, request.send)
        scope["headers"] = [  # An agent never sees a PAR token.
            (key, value)
            for key, value in scope["headers"]
            if key != b"authorization" or self._access.identify(value) == ANONYMOUS
        ]
        return proxy_route(request, self._scheme)


def _is_session(authorization: bytes | None) -> bool:
    return (authorization or b"").rpartition(b" ")[2].startswith(SESSION_PREFIX.encode())


def _sender(scope: Scope) -> tuple[str, str]:
    hops = b",".join(value for key, value in scope["headers"] if key == b"x-forwarded-for")
    return (scope["client"] or ("",))[0], hops.decode("latin-1")


def _first_folder(path: bytes) -> bytes:
    return path[: path.find(b"/", 1) + 1]


def _export_named(agent: ManagedAgent, path: bytes) -> str | None:
    declared = agent.catalogue.declared
    if path.startswith(b"/exports/"):
        name = path[9:].decode("latin-1")
        name = unquote(name) if "%" in name else name
        # A self-serving agent may have routes of its own there.
        return name if name in declared or not agent.revision.manifest.serves_itself else None
    if path == b"/invoke" and "invoke" in declared and declared["invoke"].whole_body:
        return "invoke"
    return None
