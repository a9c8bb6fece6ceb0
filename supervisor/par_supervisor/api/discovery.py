"""Routes that need no admin token: probes, and what the agents offer."""

from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.responses import HTMLResponse
from pydantic import BaseModel

from par_supervisor.agents.agent import ManagedAgent
from par_supervisor.agents.states import State
from par_supervisor.api.dependencies import AnyCaller, Par
from par_supervisor.api.listing import list_of_agents
from par_wire.errors import AgentError
from par_wire.http.api_pages import ASSETS, docs_page, load_asset

router = APIRouter(tags=["discovery"])


class ExportDescription(BaseModel):
    name: str
    description: str
    streaming: bool
    workflow: bool
    input_schema: dict[str, Any]
    output_schema: dict[str, Any]


class AgentDescription(BaseModel):
    name: str
    version: str
    description: str
    state: State
    exports: list[ExportDescription]
    chat: str | None


class AgentDescriptions(BaseModel):
    agents: list[AgentDescription]


def _describe(agent: ManagedAgent) -> AgentDescription:
    manifest = agent.revision.manifest
    workflows = [export.name for export in manifest.exports if export.kind == "workflow"]
    return AgentDescription(
        name=agent.name,
        version=manifest.version,
        description=manifest.description,
        state=agent.state,
        exports=[
            ExportDescription(**export | {"workflow": export["name"] in workflows})
            for export in agent.catalogue.public
        ],
        chat=manifest.chat,
    )


@router.get("/docs", include_in_schema=False)
async def api_docs(request: Request) -> Response:
    """Operators paste tokens here, so agents' pages may neither frame it nor hold its window."""
    if (query := request.scope["query_string"]) in ASSETS:
        body, headers = await load_asset(query)
        return Response(body, headers=headers)
    page = HTMLResponse(docs_page("PAR API"))
    page.headers["content-security-policy"] = "frame-ancestors 'none'"
    # Not the dashboard's `same-origin`: a flaw in Swagger UI could then reach the dashboard.
    page.headers["cross-origin-opener-policy"] = "noopener-allow-popups"
    return page


@router.get("/healthz")
async def alive() -> dict[str, str]:
    """Whether the supervisor is alive."""
    return {"status": "ok"}


@router.get("/readyz")
async def ready(par: Par) -> dict[str, str]:
    """Whether the stored agents and those of `--packages` have all started, or failed to."""
    if not par.ready.is_set():
        raise AgentError("not_ready", "Agents are still starting, or PAR is shutting down.", 503)
    return {"status": "ready"}


@router.get("/agents", response_model=AgentDescriptions)
async def describe_agents(par: Par, caller: AnyCaller) -> Response:
    """The agents that this caller may call. None is woken."""
    return await list_of_agents(map(_describe, par.access.visible_agents(caller)))


@router.get("/agents/{name}")
async def describe_agent(name: str, par: Par, caller: AnyCaller) -> AgentDescription:
    """One agent's exports, with their JSON Schemas."""
    return _describe(par.access.agent_for(name, caller))
