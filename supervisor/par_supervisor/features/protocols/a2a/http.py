"""A2A over HTTP: the card, and JSON-RPC and REST under /agents/NAME/a2a."""

import json

from a2a.server.context import ServerCallContext
from a2a.server.request_handlers.response_helpers import agent_card_to_dict
from a2a.server.routes import (
    DefaultServerCallContextBuilder,
    create_jsonrpc_routes,
    create_rest_routes,
)
from starlette.datastructures import Headers
from starlette.requests import Request
from starlette.routing import Router
from starlette.types import Message, Receive, Scope, Send

from par_supervisor.api.dependencies import Services
from par_supervisor.bodies.memory import BODY_MEMORY
from par_supervisor.bodies.offload import offload
from par_supervisor.bodies.transfer import read_request, replaying
from par_supervisor.features.protocols.a2a.card import agent_card, public_address
from par_supervisor.features.protocols.a2a.context import REQUEST_KEY, A2ARequest
from par_supervisor.features.protocols.a2a.handler import RunsHandler
from par_supervisor.features.protocols.a2a.requests import lighten_json
from par_supervisor.features.runs.service import Runs
from par_wire.errors import AgentError
from par_wire.http.messages import send_json
from par_wire.tickets import ANONYMOUS


class _ContextBuilder(DefaultServerCallContextBuilder):
    def build(self, request: Request) -> ServerCallContext:
        context = super().build(request)
        ours = context.state[REQUEST_KEY] = request.scope[REQUEST_KEY]
        context.tenant = ours.agent.name  # The SDK refuses a request that names another.
        return context


class A2AOverHttp:
    def __init__(self, services: Services, runs: Runs) -> None:
        self._settings = services.settings
        self._policy = services.access.policy
        handler, builder = RunsHandler(runs, services.access.policy), _ContextBuilder()
        routes = [
            *create_jsonrpc_routes(handler, "/", builder, enable_v0_3_compat=True),
            *create_rest_routes(handler, builder, enable_v0_3_compat=True),
        ]
        self._router = Router(routes, redirect_slashes=False)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        agent, principal = scope["state"]["agent"], scope["state"]["principal"]
        traceparent = Headers(scope=scope).get("traceparent")
        request = A2ARequest(
            agent, principal, traceparent, BODY_MEMORY.lease(principal, agent.name)
        )
        root = f"/agents/{agent.name}/a2a"

        async def send_for_sdk(message: Message) -> None:
            if message["type"] == "http.response.start" and request.refusal:
                raise request.refusal
            await request.stand_ins.send(send, message, request.lease)

        try:
            body = await read_request(scope, receive, self._settings.max_body, request.lease)
            if not scope["path"].startswith(root):
                await self._send_card(scope, send, request)
                return
            body, request.received = await offload(lighten_json, body)
            path = f"{root}/" if scope["path"] == root else scope["path"]
            inner = {**scope, "path": path, "root_path": root, REQUEST_KEY: request}
            await self._router(inner, replaying(body, receive), send_for_sdk)
        finally:
            request.drop_bodies()

    async def _send_card(self, scope: Scope, send: Send, request: A2ARequest) -> None:
        if scope["method"] not in ("GET", "HEAD"):
            raise AgentError("method_not_allowed", "Fetch the card with GET.", 405)
        address = public_address(self._settings, Request(scope).headers.get("host", ""))
        needs_token = not self._policy.may_call(ANONYMOUS, request.agent.name)
        card = agent_card(request.agent, self._settings, address, needs_token=needs_token)
        # It depends on the Host and the token, so no shared cache may keep it.
        caching = [(b"cache-control", b"private, max-age=60")]
        await send_json(send, json.dumps(agent_card_to_dict(card)).encode(), extra=caching)
