"""Assembles the API, with PAR's error envelope on every failure."""

import sqlite3
from importlib.metadata import version
from typing import Any

from fastapi import Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from par_supervisor.agents.preconditions import expect
from par_supervisor.api import agents, apply, audit, configuration, discovery, tokens, trials
from par_supervisor.api.dependencies import Services, require_admin
from par_supervisor.bodies.memory import BODY_MEMORY
from par_supervisor.core.errors import storage_failure
from par_wire.errors import AgentError
from par_wire.http.messages import JSON, ClientGone, error_headers
from par_wire.validation import describe_problems

_LARGEST_JSON = 2**20


class Problem(BaseModel):
    code: str
    message: str
    details: Any
    request_id: str


class ErrorReply(BaseModel):
    error: Problem


def create_api(services: Services) -> FastAPI:
    app = FastAPI(
        title="PAR",
        version=version("par-supervisor"),
        description="Manages agents. Each agent's own exports are at /agents/NAME/docs.",
        docs_url=None,
        redoc_url=None,
        responses={"4XX": {"model": ErrorReply}, "5XX": {"model": ErrorReply}},
    )
    app.state.services = services
    app.state.trials = trials.Trials(services)
    app.include_router(discovery.router)
    for module in (agents, apply, audit, configuration, tokens, trials):
        app.include_router(module.router, prefix="/v1", dependencies=[Depends(require_admin)])
    known = (AgentError, HTTPException, RequestValidationError, ClientDisconnect, ClientGone)
    for kind in (*known, OSError, sqlite3.DatabaseError, Exception):
        app.add_exception_handler(kind, _answer)
    return app


class CheckTokenAndSize:
    """Checks a request's token and size ahead of FastAPI, which would read the whole body first."""

    def __init__(self, app: ASGIApp, services: Services) -> None:
        self._app = app
        self._access = services.access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path, holder = scope["path"], ""
        if path.startswith("/v1/"):
            headers = dict(scope["headers"])
            holder = self._access.require_token(headers.get(b"authorization"))
            expect(headers.get(b"if-match", b"*"))
            # Read as JSON whatever its type, as an export's is: `curl -d` says that it is a form.
            scope["headers"] = [*(h for h in scope["headers"] if h[0] != b"content-type"), JSON]
        size = 0

        async def receive_little() -> Message:
            nonlocal size
            message = await receive()
            size += len(message.get("body", b""))
            if size > _LARGEST_JSON:
                raise HTTPException(413, f"The body is over the limit of {_LARGEST_JSON:,} bytes")
            return message

        has_own_limit = path in ("/v1/agents", "/v1/runs", "/mcp") or path.startswith("/v1/topics/")
        has_own_limit |= scope.get("method") == "PUT" and path.rpartition("/")[0] == "/v1/agents"
        with BODY_MEMORY.lease(holder) as scope["state"]["lease"]:
            await self._app(scope, receive if has_own_limit else receive_little, send)


async def _answer(request: Request, failure: Exception) -> Response:
    error = _as_agent_error(failure, request)
    headers = {name.decode(): value.decode() for name, value in error_headers(error.status)}
    if isinstance(failure, HTTPException):
        headers |= failure.headers or {}
    body = error.to_json(request.state.request_id)
    return Response(body, error.status, headers, "application/json")


def _as_agent_error(failure: Exception, request: Request) -> AgentError:
    if isinstance(failure, AgentError):
        return failure
    if isinstance(failure, OSError | sqlite3.DatabaseError):
        return storage_failure(failure)
    if isinstance(failure, ClientDisconnect | ClientGone):
        return AgentError("malformed", "The request was cut off.")
    if isinstance(failure, RequestValidationError):
        if failure.errors()[0]["type"] == "json_invalid":
            return AgentError("malformed_json", "The body is not valid JSON. Send one JSON object.")
        problems = describe_problems(failure.errors()[:10])
        return AgentError("invalid_input", f"Invalid input. {'; '.join(problems)}.", 422)
    if isinstance(failure, HTTPException):
        code = {404: "not_found", 405: "method_not_allowed", 413: "too_large"}
        message = f"{failure.detail}: {request.method} {request.url.path[:200]}. See /docs."
        return AgentError(code.get(failure.status_code, "malformed"), message, failure.status_code)
    return AgentError("internal", "PAR failed at this request. The supervisor's log says why.", 500)
