"""`/v1/activity` and `/metrics`."""

import asyncio
import time
from dataclasses import dataclass

from fastapi import APIRouter, Depends, Request, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import Metric
from prometheus_client.exposition import choose_encoder
from prometheus_client.registry import Collector
from pydantic import BaseModel, Field

from par_supervisor.agents.agent import ManagedAgent
from par_supervisor.api.dependencies import Par, TokenHolder, require_admin
from par_supervisor.observability.calls import tallies_of
from par_worker.counters import CALLER_LEFT

router = APIRouter(tags=["observability"])


class AgentActivity(BaseModel):
    calls: int
    errors: int = Field(description="Calls answered with 4xx or 5xx.")
    seconds: float = Field(description="The latencies of all its calls, added up.")


class Activity(BaseModel):
    time: float = Field(description="Seconds since the epoch.")
    agents: dict[str, AgentActivity]


@router.get("/v1/activity", dependencies=[Depends(require_admin)])
async def activity(par: Par) -> Activity:
    """Each agent's finished calls since the supervisor started, by whatever route they came."""
    agents = {name: _activity(agent) for name, agent in par.fleet.agents.items()}
    return Activity(time=time.time(), agents=agents)


@dataclass
class _Scrape(Collector):
    families: list[Metric]

    def collect(self) -> list[Metric]:
        return self.families


@router.get("/metrics", response_class=PlainTextResponse)
async def metrics(request: Request, par: Par, holder: TokenHolder) -> Response:
    """Prometheus metrics. A token that is not an admin's sees the agents that it may call."""
    agents = [agent for name, agent in sorted(par.fleet.agents.items()) if holder.may_call(name)]
    scrape = _Scrape(list(request.app.state.metrics.read(agents)))
    encode, content_type = choose_encoder(request.headers.get("accept", ""))
    # With hundreds of agents, writing the text takes long enough to hold up calls.
    return Response(await asyncio.to_thread(encode, scrape), media_type=content_type)


def _activity(agent: ManagedAgent) -> AgentActivity:
    tallies = tallies_of(agent).values()
    counts = [pair for tally in tallies for pair in tally.statuses.items()]
    return AgentActivity(
        calls=sum(count for _, count in counts),
        errors=sum(count for status, count in counts if status >= 400 and status != CALLER_LEFT),
        seconds=sum(tally.seconds for tally in tallies),
    )
