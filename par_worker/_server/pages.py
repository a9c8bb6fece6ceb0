"""Everything but exports: the agent's own app, its static files, and PAR's default pages."""

import json
from typing import Any

from par_wire.errors import AgentError
from par_wire.http.api_pages import ASSETS, docs_page, send_asset, with_local_assets
from par_wire.http.asgi import ASGIApp, Message, Receive, Scope, Send
from par_wire.http.messages import send_json
from par_worker._exports.agent import Agent
from par_worker._server.frameworks import extend_app, starlette_strips_root_path
from par_worker._server.openapi import with_exports

_DEFAULT_PAGES = ("/health", "/docs", "/openapi.json")
_LARGEST_DOCS_PAGE = 64 * 1024


class Pages:
    def __init__(self, agent: Agent) -> None:
        self._agent = agent
        extend_app(agent)

    async def serve(self, path: str, scope: Scope, receive: Receive, send: Send) -> None:
        app, is_http = self._agent.app, scope["type"] == "http"
        if is_http and self._agent.ui is not None and (path + "/").startswith("/ui/"):
            await _static(self._agent.ui, path, scope, receive, send)
        elif is_http and path == "/docs" and scope["query_string"] in ASSETS:
            await send_asset(send, scope["query_string"])
        elif is_http and path in _DEFAULT_PAGES and scope["method"] in ("GET", "HEAD"):
            if path == "/docs":
                send = _without_cdn(scope, send)
            if app is None or not await _serves(app, scope, receive, send):
                await self._default_page(path, scope, receive, send)
        elif app is not None:
            await app(scope, receive, _without_cdn(scope, send) if path == "/redoc" else send)
        elif is_http and path == "/" and self._agent.ui is not None:
            await send_json(send, b"{}", 307, [(b"location", b"ui/")])
        else:
            raise _not_found(path)

    async def _default_page(self, path: str, scope: Scope, receive: Receive, send: Send) -> None:
        about = self._agent.manifest
        document: dict[str, Any]
        if path == "/docs":
            page = docs_page(about.name)
            headers = [(b"content-type", b"text/html; charset=utf-8")]
            headers.append((b"content-length", b"%d" % len(page)))
            await send({"type": "http.response.start", "status": 200, "headers": headers})
            await send({"type": "http.response.body", "body": page})
            return
        if path == "/health":
            document = {"status": "ok", "name": about.name, "version": about.version}
        else:
            info = {"title": about.name, "version": about.version, "description": about.description}
            servers = [{"url": scope["root_path"] or "/"}]
            base = {"openapi": "3.1.0", "info": info, "servers": servers}
            document = with_exports(base, self._agent.describe())
        await send_json(send, json.dumps(document).encode())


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


def _without_cdn(scope: Scope, send: Send) -> Send:
    """Holds back a page of a known, small size, and sends it with the local Swagger UI or ReDoc."""
    if scope.get("method") != "GET":
        return send
    # Uncompressed, so that the app's page can be read.
    scope["headers"] = [it for it in scope["headers"] if it[0] != b"accept-encoding"]
    start: Message | None = None
    page = bytearray()

    async def rewriting(message: Message) -> None:
        nonlocal start
        headers = {name.lower(): value for name, value in message.get("headers", ())}
        is_html = headers.get(b"content-type", b"").startswith(b"text/html")
        if is_html and 0 < int(headers.get(b"content-length", 0)) <= _LARGEST_DOCS_PAGE:
            start = message
        elif start is None:
            await send(message)
        else:
            page.extend(message.get("body", b""))
            if not message.get("more_body"):
                body = with_local_assets(bytes(page))
                kept = [it for it in start["headers"] if it[0].lower() != b"content-length"]
                await send({**start, "headers": [*kept, (b"content-length", b"%d" % len(body))]})
                await send({"type": "http.response.body", "body": body})

    return rewriting


async def _static(files: ASGIApp, path: str, scope: Scope, receive: Receive, send: Send) -> None:
    from starlette.exceptions import HTTPException
    from starlette.responses import RedirectResponse

    if path == "/ui":
        await RedirectResponse("ui/")(scope, receive, send)
        return
    root = scope["root_path"]
    inner = root + path if starlette_strips_root_path() else path.removeprefix("/ui")
    try:
        await files(scope | {"root_path": f"{root}/ui", "path": inner}, receive, send)  # type: ignore[operator]
    except HTTPException:
        raise _not_found(path) from None


def _not_found(path: str) -> AgentError:
    return AgentError("not_found", f"The agent has no route {path}. See its /docs.", 404)
