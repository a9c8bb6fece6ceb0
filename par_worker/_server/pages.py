"""Everything but exports: the agent's own app, its static files, and PAR's default pages."""

import json
from typing import Any

from fastapi import FastAPI
from fastapi.openapi.docs import get_swagger_ui_html
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.responses import RedirectResponse, Response
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from par_wire.errors import AgentError, CallError
from par_wire.http.messages import error_headers, send_json
from par_worker._exports.agent import Agent
from par_worker._server.openapi import with_exports
from par_worker.context import current_context

_DEFAULT_PAGES = ("/health", "/docs", "/openapi.json")


class Pages:
    def __init__(self, agent: Agent) -> None:
        self._agent = agent
        if isinstance(app := agent.app, Starlette):
            for kind in (AgentError, CallError):
                app.exception_handlers.setdefault(kind, _error_reply)
        if isinstance(app, FastAPI):
            own_document = app.openapi
            app.openapi = lambda: with_exports(own_document(), agent.describe())  # type: ignore[method-assign]

    async def serve(self, path: str, scope: Scope, receive: Receive, send: Send) -> None:
        app, is_http = self._agent.app, scope["type"] == "http"
        if is_http and self._agent.ui is not None and (path + "/").startswith("/ui/"):
            await _static(self._agent.ui, path, scope, receive, send)
        elif is_http and path in _DEFAULT_PAGES and scope["method"] in ("GET", "HEAD"):
            if app is None or not await _serves(app, scope, receive, send):
                await self._default_page(path, scope, receive, send)
        elif app is not None:
            await app(scope, receive, send)
        else:
            raise _not_found(path)

    async def _default_page(self, path: str, scope: Scope, receive: Receive, send: Send) -> None:
        about = self._agent.manifest
        document: dict[str, Any]
        if path == "/docs":
            page = get_swagger_ui_html(openapi_url="openapi.json", title=about.name)
            await page(scope, receive, send)
            return
        if path == "/health":
            document = {"status": "ok", "name": about.name, "version": about.version}
        else:
            info = {"title": about.name, "version": about.version, "description": about.description}
            servers = [{"url": scope["root_path"] or "/"}]
            base = {"openapi": "3.1.0", "info": info, "servers": servers}
            document = with_exports(base, self._agent.describe())
        await send_json(send, json.dumps(document).encode())


async def _error_reply(_request: object, failure: Exception) -> Response:
    error = failure.uncaught() if isinstance(failure, CallError) else failure
    assert isinstance(error, AgentError)
    ctx = current_context()
    body = ctx.runtime.redactor.error(error).to_json(ctx.request_id)
    headers = {name.decode(): value.decode() for name, value in error_headers(error.status)}
    return Response(body, error.status, headers, "application/json")


async def _serves(app: ASGIApp, scope: Scope, receive: Receive, send: Send) -> bool:
    """Let the app answer, unless its answer is 404."""
    found = False

    async def unless_missing(message: Message) -> None:
        nonlocal found
        found = found or message.get("status", 404) != 404
        if found:
            await send(message)

    await app(dict(scope), receive, unless_missing)
    return found


async def _static(
    files: StaticFiles, path: str, scope: Scope, receive: Receive, send: Send
) -> None:
    if path == "/ui":
        await RedirectResponse("ui/")(scope, receive, send)
        return
    root = scope["root_path"]
    try:
        await files(scope | {"root_path": f"{root}/ui", "path": root + path}, receive, send)  # type: ignore[operator]
    except HTTPException:
        raise _not_found(path) from None


def _not_found(path: str) -> AgentError:
    return AgentError("not_found", f"The agent has no route {path}. See its /docs.", 404)
