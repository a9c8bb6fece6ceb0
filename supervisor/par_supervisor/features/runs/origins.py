"""Keeps a page of another site to the runs of the agents that list it in `cors`."""

from fastapi import Request

from par_supervisor.api.dependencies import Par
from par_supervisor.features.runs.api import Service
from par_supervisor.gateway.cors import PAGE_ORIGIN
from par_wire.errors import AgentError


async def check_origin(request: Request, par: Par, runs: Service) -> None:
    origin = request.scope["state"].get(PAGE_ORIGIN)
    if origin is None:
        return
    name: object
    if run_id := request.path_params.get("run_id"):
        name = runs.get(run_id).agent
    elif request.method == "POST":
        body = await request.json() if await request.body() else None
        name = body.get("agent") if isinstance(body, dict) else None
    else:
        name = request.query_params.get("agent")
    if not name or not isinstance(name, str):
        message = "A page of another site must name the agent: `agent` in the body or the query."
        raise AgentError("cross_site", message, 403)
    par.access.policy.check_origin(name, origin)
