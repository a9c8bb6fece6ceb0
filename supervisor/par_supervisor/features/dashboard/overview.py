"""What the dashboard reads about agents, beyond their status."""

import time
from datetime import UTC, datetime
from typing import Any

from fastapi import APIRouter, Response
from pydantic import BaseModel, Field

from par_supervisor.agents.agent import ManagedAgent
from par_supervisor.api.dependencies import Par, Services, TokenHolder
from par_supervisor.api.listing import list_of_agents
from par_supervisor.core.causes import cause_of

router = APIRouter(prefix="/v1", tags=["agents"])
_CRASH_IS_RECENT = 600


class Failure(BaseModel):
    time: datetime
    cause: str = Field(description="The exception that the worker printed last, if any.")
    message: str


class FailureList(BaseModel):
    failures: list[Failure]


@router.get("/overview", include_in_schema=False)
async def overview(par: Par, holder: TokenHolder, whole: str = "") -> Response:
    """What the dashboard polls: part of each agent's status, and all of the one named `whole`.

    Full statuses would cost several times as much.
    """
    policy = par.access.policy
    if not policy.managed(holder):
        policy.check_admin(holder)
    agents = (agent for agent in par.fleet.by_name() if policy.manages(holder, agent.name))
    return await list_of_agents(_whole(a, par) if a.name == whole else _row(a, par) for a in agents)


@router.get("/agents/{name}/failures")
async def list_failures(name: str, par: Par, holder: TokenHolder) -> FailureList:
    """Its last 20 crashes and failed starts, newest first. They outlast restarts."""
    par.access.policy.check_manage(holder, name)
    stored = par.fleet.store.failures.of(par.fleet.get(name).name)
    return FailureList(
        failures=[
            Failure(time=datetime.fromtimestamp(at, UTC), cause=cause_of(text), message=text)
            for at, text in stored
        ]
    )


def _whole(agent: ManagedAgent, par: Services) -> dict[str, Any]:
    manifest = agent.revision.manifest
    status = par.status.of(agent).model_dump(mode="json")
    has_pages = bool(manifest.app or manifest.serves_itself)
    error, _ = _last_error(agent, par)
    return _row(agent, par) | status | {"has_pages": has_pages, "last_error": error}


def _last_error(agent: ManagedAgent, par: Services) -> tuple[str | None, float | None]:
    """With its time, if that is known. After a restart of PAR, only the store has the cause."""
    failures, error = agent.failures, agent.last_error
    if error and failures.last_time is None and agent.state == "failed":
        for noted, text in par.fleet.store.failures.of(agent.name):
            return text, noted
    return error, failures.last_time if error == failures.last_error else None


def _row(agent: ManagedAgent, par: Services) -> dict[str, Any]:
    manifest, failures, canary = agent.revision.manifest, agent.failures, agent.record.canary
    error, noted = _last_error(agent, par)
    return {
        "name": agent.name,
        "version": manifest.version,
        "description": manifest.description,
        "state": agent.state,
        "canary": canary and {"version": canary.manifest.version},
        "restarts": failures.restarts,
        "crashing": time.time() - (failures.last_restart or 0) < _CRASH_IS_RECENT,
        "failure": error and {"cause": cause_of(error), "time": noted},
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
