"""Gives operators the traceback of a failed call or run. Callers get only the error."""

import asyncio
from typing import Annotated

from fastapi import APIRouter, Depends, Query

from par_supervisor.api.dependencies import Par, for_managers, require_admin
from par_supervisor.core.tracebacks import find_traceback

router = APIRouter(prefix="/v1", tags=["agents"], dependencies=[Depends(require_admin)])
_WHOLE_LOG = 10**6


@router.get("/agents/{name}/traceback")
@for_managers
async def traceback(
    name: str, request: Annotated[str, Query(max_length=128)], par: Par
) -> dict[str, str]:
    """What the agent's log has for this request or run id. Empty if it has none."""
    log = await par.fleet.get(name).log.last(_WHOLE_LOG)
    return {"traceback": await asyncio.to_thread(find_traceback, log, request)}
