"""The short list of agents that the dashboard polls. Full statuses cost several times as much."""

from typing import Any

from fastapi import APIRouter, Depends, Response
from pydantic_core import to_json

from par_supervisor.agents.agent import ManagedAgent
from par_supervisor.api.dependencies import Par, require_admin
from par_supervisor.api.listing import in_slices

router = APIRouter(include_in_schema=False, dependencies=[Depends(require_admin)])
_LONGEST_ERROR = 200


@router.get("/v1/overview")
async def overview(par: Par, whole: str = "") -> Response:
    """Part of each agent's status, and all of it for the one that `whole` names."""
    entries = [
        to_json(par.status.of(agent) if agent.name == whole else _row(agent))
        async for agent in in_slices(par.fleet.by_name())
    ]
    return Response(b'{"agents":[%s]}' % b",".join(entries), media_type="application/json")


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
