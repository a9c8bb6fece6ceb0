"""`/v1/activity` and `/metrics`."""

import time

from fastapi import APIRouter, Depends
from pydantic import BaseModel, Field

from par_supervisor.agents.agent import ManagedAgent
from par_supervisor.api.dependencies import Par, require_admin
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


def _activity(agent: ManagedAgent) -> AgentActivity:
    tallies = tallies_of(agent).values()
    counts = [pair for tally in tallies for pair in tally.statuses.items()]
    return AgentActivity(
        calls=sum(count for _, count in counts),
        errors=sum(count for status, count in counts if status >= 400 and status != CALLER_LEFT),
        seconds=sum(tally.seconds for tally in tallies),
    )
