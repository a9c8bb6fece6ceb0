"""An agent for tests of --manage tokens and the audit trail, and the tokens for it."""

import json
import uuid

from tests.support.runs import bearer
from tests.support.supervisor import package_bytes, write_agent

MAIN = """
import os
from par_worker import Context

if os.environ.get("KEY", "").startswith("bad"):
    raise ValueError(f"I refuse {os.environ['KEY'].upper()}")

def ping():
    return "pong"

async def ask(ctx: Context, by: str = "approver"):
    return await ctx.run.ask("go", "Go on?", schema=str, by=by)

async def pause(ctx: Context):
    await ctx.run.pause({})
"""
_EXPORTS = [
    {"name": "ping", "handler": "main:ping"},
    {"name": "ask", "handler": "main:ask", "durable": True},
    {"name": "pause", "handler": "main:pause"},
]


def new_name():
    return f"agent-{uuid.uuid4().hex[:8]}"


def folder_of(sup, name, version="1.0.0", **keys):
    manifest = json.dumps({"name": name, "version": version, "exports": _EXPORTS, **keys})
    return write_agent(sup.folder / "agents" / uuid.uuid4().hex, manifest, MAIN)


def deploy(sup, name, version="1.0.0", token=None, query=None, **keys):
    package = package_bytes(folder_of(sup, name, version, **keys))
    return sup.http.post("/v1/agents", content=package, params=query, headers=bearer(token))


def make_token(sup, **wanted):
    wanted = {"label": uuid.uuid4().hex, **wanted}
    return sup.http.post("/v1/tokens", json=wanted).raise_for_status().json()


def events(sup, **query):
    """Newest first."""
    return sup.http.get("/v1/audit", params=query).raise_for_status().json()["events"]


def routes(sup):
    """The method and path of each route under /v1."""
    paths = sup.http.get("/openapi.json").json()["paths"]
    return {
        (verb.upper(), path) for path in paths if path.startswith("/v1/") for verb in paths[path]
    }
