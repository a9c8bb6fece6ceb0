"""Serves the dashboard, with the headers that keep agents' pages away from it."""

import secrets
from functools import cache
from pathlib import Path

from fastapi import APIRouter, HTTPException, Request, Response
from fastapi.responses import HTMLResponse

from par_supervisor.api.host import Host
from par_supervisor.features.dashboard import overview, questions, sessions, tracebacks

router = APIRouter(include_in_schema=False)
_STATIC = Path(__file__).with_name("static")
_MEDIA_TYPES = {".js": "text/javascript", ".css": "text/css"}
# Scripts need a nonce. 'self' would also allow any script that an agent serves on this origin.
_POLICY = (
    "default-src 'none'; script-src 'nonce-{nonce}'; style-src 'nonce-{nonce}'; "
    "img-src data: blob:; connect-src 'self'; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"
)


def attach(host: Host) -> None:
    host.api.include_router(router)
    for module in (overview, questions, sessions, tracebacks):
        host.api.include_router(module.router)


@cache
def _files() -> dict[str, str]:
    """All static files, read at once so that an upgrade on disk can't mix two versions."""
    paths = (path for path in _STATIC.rglob("*.*") if path.suffix in (".html", *_MEDIA_TYPES))
    return {path.relative_to(_STATIC).as_posix(): path.read_text("utf-8") for path in paths}


@router.api_route("/", methods=["GET", "HEAD"])
async def page(request: Request) -> Response:
    """A link's code is spent here, and not by the page's script.

    An agent's page that is being left for the link can read its address before any script runs.
    """
    session = ""
    if (code := request.query_params.get("sign-in")) and request.method == "GET":
        if "prefetch" in request.headers.get("sec-purpose", ""):
            return Response(status_code=503)  # The browser asks again if the link is followed.
        session = await sessions.spend_link(request.app.state.services, code) or "spent"
    nonce = secrets.token_urlsafe(16)
    headers = {
        "content-security-policy": _POLICY.format(nonce=nonce),
        # Windows with equal policies can script each other. No other page here may have this one,
        # so the gateway drops the header from agents' replies.
        "cross-origin-opener-policy": "same-origin",
        "cache-control": "no-store",
        "referrer-policy": "no-referrer",
        "x-content-type-options": "nosniff",
    }
    html = _files()["index.html"].replace("{nonce}", nonce).replace("{session}", session)
    return HTMLResponse(html, headers=headers)


@router.get("/dashboard/{name:path}")
async def asset(name: str) -> Response:
    media_type = _MEDIA_TYPES.get(Path(name).suffix)
    if media_type is None or name not in _files():
        raise HTTPException(404)
    headers = {"cache-control": "no-cache", "x-content-type-options": "nosniff"}
    return Response(_files()[name], media_type=media_type, headers=headers)
