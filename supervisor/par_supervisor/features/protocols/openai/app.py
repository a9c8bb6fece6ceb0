"""The routes under /openai/v1."""

import json
import time
from functools import partial
from typing import Any

from starlette.types import Receive, Scope, Send

from par_supervisor.agents.agent import ManagedAgent
from par_supervisor.api.dependencies import Services
from par_supervisor.bodies.memory import BODY_MEMORY, Lease
from par_supervisor.bodies.offload import offload
from par_supervisor.bodies.transfer import read_request
from par_supervisor.features.protocols.openai import errors
from par_supervisor.features.protocols.openai.chat_export import chat_export, until_described
from par_supervisor.features.protocols.openai.completion import Completion
from par_supervisor.features.protocols.openai.reply import Reply
from par_supervisor.features.protocols.openai.request import export_input, read_options
from par_supervisor.features.runs.direct import WatchedCall
from par_supervisor.features.runs.service import Runs
from par_supervisor.gateway.cors import PAGE_ORIGIN
from par_wire.errors import AgentError
from par_wire.http.exchange import exchange_of
from par_wire.http.messages import send_json
from par_wire.tickets import ANONYMOUS

_MODELS = "/openai/v1/models"
_COMPLETIONS = "/openai/v1/chat/completions"


class OpenAiApi:
    end_with = staticmethod(errors.end_with)

    def __init__(self, services: Services, runs: Runs) -> None:
        self._services = services
        self._access = services.access
        self._runs = runs
        self._started = int(time.time())

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path, method = scope["path"].rstrip("/"), scope.get("method")
        principal = scope["state"]["principal"]
        origin = scope["state"].get(PAGE_ORIGIN)
        if path == _COMPLETIONS and method == "POST":
            if principal == ANONYMOUS:  # One who may call nothing is refused before the body.
                self._access.policy.callable_agents(principal)
            with BODY_MEMORY.lease(principal) as lease:
                await self._complete(scope, receive, send, lease)
        elif path == _MODELS and method == "GET":
            models = [
                self._describe(agent)
                for agent in self._access.visible_agents(principal)
                if agent.revision.manifest.chat
                and (origin is None or self._access.policy.lists_origin(agent.name, origin))
            ]
            await send_json(send, json.dumps({"object": "list", "data": models}).encode())
        elif path.startswith(f"{_MODELS}/") and method == "GET":
            agent = self._agent(path.removeprefix(f"{_MODELS}/"), principal, origin)
            await send_json(send, json.dumps(self._describe(agent)).encode())
        else:
            message = f"Of OpenAI's API, PAR serves GET {_MODELS} and POST {_COMPLETIONS}."
            if path in (_MODELS, _COMPLETIONS):
                raise AgentError("method_not_allowed", message, 405)
            raise AgentError("not_found", message, 404)

    def _agent(self, name: str, principal: str, origin: str | None) -> ManagedAgent:
        agents, policy = self._services.fleet.agents, self._access.policy
        if name not in agents and policy.may_call(principal, name):
            raise errors.model_not_found(name, "no agent has that name.")
        policy.check_request(principal, name, None, origin)
        if not agents[name].revision.manifest.chat:
            raise errors.model_not_found(name, "that agent has no `chat` in its agent.yaml.")
        return agents[name]

    def _describe(self, agent: ManagedAgent) -> dict[str, Any]:
        return {
            "id": agent.name,
            "object": "model",
            "created": self._started,
            "owned_by": "par",
            "description": agent.revision.manifest.description,
        }

    async def _complete(self, scope: Scope, receive: Receive, send: Send, lease: Lease) -> None:
        state, limit = scope["state"], self._services.settings.max_body
        principal, origin = state["principal"], state.get(PAGE_ORIGIN)
        body = await read_request(scope, receive, limit, lease)
        asked = await offload(read_options, body)
        agent = self._agent(asked.model, principal, origin)
        await until_described(agent)
        export, parameters = chat_export(agent)
        body = await offload(export_input, body, parameters)
        await lease.cover(len(body))
        headers = dict(scope["headers"])
        key = headers.get(b"idempotency-key")
        reply = Reply(asked, scope, send, lease, limit)
        completion = Completion(self._services, self._runs, exchange_of(receive), reply)
        call = WatchedCall(
            *(agent, export, body, principal, state["request_id"], lease),
            route="openai",
            traceparent=headers.get(b"traceparent"),
            idempotency_key=key.decode("latin-1") if key else None,
            on_run=partial(completion.note_run, principal),
        )
        with self._access.calling(agent.name, principal, origin=origin):
            await completion.carry_out(call)
