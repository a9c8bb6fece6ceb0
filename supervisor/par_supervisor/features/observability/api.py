"""`/v1/activity` and `/metrics`."""

import time

from fastapi import APIRouter, Depends, Request, Response
from fastapi.responses import PlainTextResponse
from prometheus_client.exposition import choose_encoder
from pydantic import BaseModel, Field
from pydantic_core import to_json

from par_supervisor.agents.agent import ManagedAgent
from par_supervisor.api.dependencies import Par, TokenHolder, for_managers, require_admin
from par_supervisor.api.listing import in_slices
from par_supervisor.features.observability.exposition import exposition
from par_wire.counters import CALLER_LEFT

router = APIRouter(tags=["observability"])


class AgentActivity(BaseModel):
    calls: int
    errors: int = Field(description="Calls answered with 4xx or 5xx.")
    seconds: float = Field(description="The latencies of all its calls, added up.")


class Activity(BaseModel):
    time: float = Field(description="Seconds since the epoch.")
    agents: dict[str, AgentActivity]


@router.get("/v1/activity", dependencies=[Depends(require_admin)], response_model=Activity)
@for_managers
async def activity(holder: TokenHolder, par: Par) -> Response:
    """Each agent's finished calls since the supervisor started, by whatever route they came."""
    now = time.time()
    entries = [
        b"%s:%s" % (to_json(agent.name), to_json(_activity(agent)))
        async for agent in in_slices(par.fleet.by_name())
        if par.access.policy.manages(holder, agent.name)
    ]
    body = b'{"time":%s,"agents":{%s}}' % (to_json(now), b",".join(entries))
    return Response(body, media_type="application/json")


@router.get("/metrics", response_class=PlainTextResponse)
async def metrics(request: Request, par: Par, holder: TokenHolder) -> Response:
    """Prometheus metrics. A token that is not an admin's sees the agents that it may call."""
    agents = par.access.visible_agents(holder)
    encode, content_type = choose_encoder(request.headers.get("accept", ""))
    pieces = in_slices(request.app.state.metrics.read(agents))
    return Response(await exposition(pieces, encode), media_type=content_type)


def _activity(agent: ManagedAgent) -> AgentActivity:
    tallies = agent.tallies.values()
    counts = [pair for tally in tallies for pair in tally.statuses.items()]
    return AgentActivity(
        calls=sum(count for _, count in counts),
        errors=sum(count for status, count in counts if status >= 400 and status != CALLER_LEFT),
        seconds=sum(tally.seconds for tally in tallies),
    )
