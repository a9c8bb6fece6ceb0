"""Serves the dashboard, with the headers that keep agents' pages away from it."""

import secrets
from functools import cache
from pathlib import Path
from typing import Any

from fastapi import APIRouter, Depends, HTTPException, Response
from fastapi.responses import HTMLResponse

from par_supervisor.agents.agent import ManagedAgent
from par_supervisor.api.dependencies import Par, require_admin
from par_supervisor.api.host import Host
from par_supervisor.api.listing import list_of_agents
from par_supervisor.features.dashboard import questions, tracebacks

router = APIRouter(include_in_schema=False)
_STATIC = Path(__file__).with_name("static")
_LONGEST_ERROR = 200
_MEDIA_TYPES = {".js": "text/javascript", ".css": "text/css"}
# Scripts need a nonce. 'self' would also allow any script that an agent serves on this origin.
_POLICY = (
    "default-src 'none'; script-src 'nonce-{nonce}'; style-src 'nonce-{nonce}'; "
    "img-src data: blob:; connect-src 'self'; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"
)


def attach(host: Host) -> None:
    host.api.include_router(router)
    host.api.include_router(questions.router)
    host.api.include_router(tracebacks.router)


@cache
def _files() -> dict[str, str]:
    """All static files, read at once so that an upgrade on disk can't mix two versions."""
    paths = (path for path in _STATIC.rglob("*.*") if path.suffix in (".html", *_MEDIA_TYPES))
    return {path.relative_to(_STATIC).as_posix(): path.read_text("utf-8") for path in paths}


@router.api_route("/", methods=["GET", "HEAD"])
async def page() -> HTMLResponse:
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
    return HTMLResponse(_files()["index.html"].replace("{nonce}", nonce), headers=headers)


@router.get("/dashboard/{name:path}")
async def asset(name: str) -> Response:
    media_type = _MEDIA_TYPES.get(Path(name).suffix)
    if media_type is None or name not in _files():
        raise HTTPException(404)
    headers = {"cache-control": "no-cache", "x-content-type-options": "nosniff"}
    return Response(_files()[name], media_type=media_type, headers=headers)


@router.get("/v1/overview", dependencies=[Depends(require_admin)])
async def overview(par: Par, whole: str = "") -> Response:
    """What the dashboard polls: part of each agent's status, and all of the one named `whole`.

    Full statuses would cost several times as much.
    """
    agents = par.fleet.by_name()
    return await list_of_agents(par.status.of(a) if a.name == whole else _row(a) for a in agents)


def _row(agent: ManagedAgent) -> dict[str, Any]:
    manifest = agent.revision.manifest
    return {
        "name": agent.name,
        "version": manifest.version,
        "description": manifest.description,
        "state": agent.state,
        "last_error": agent.last_error and agent.last_error[:_LONGEST_ERROR],
        "limits": {
            "cpu": {"value": manifest.resources.cpu},
            "memory": {"value": manifest.resources.memory},
        },
        "workers": [
            {
                "pid": worker.process.pid,
                "memory_bytes": worker.process.group.memory_bytes(),
                "cpu_seconds": worker.process.group.cpu_seconds(),
            }
            for worker in agent.workers
        ],
    }
