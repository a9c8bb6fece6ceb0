"""Reading the audit trail."""

from datetime import datetime
from typing import Annotated, Any

from fastapi import APIRouter, Query
from pydantic import BaseModel, Field

from par_supervisor.api.dependencies import Par

router = APIRouter(prefix="/audit", tags=["audit"])


class AuditEvent(BaseModel):
    id: int
    time: datetime
    principal: str = Field(description="`par` for what PAR did by itself.")
    label: str | None = Field(description="The token's. It is kept after a revocation.")
    action: str
    agent: str | None
    details: dict[str, Any]
    error: str | None = Field(description="The code that the request failed with.")


class AuditPage(BaseModel):
    events: list[AuditEvent]
    next: int | None = Field(description="Give it as `before` for the next page.")


@router.get("")
async def list_events(
    par: Par,
    agent: str | None = None,
    limit: Annotated[int, Query(ge=1, le=1000)] = 100,
    before: Annotated[int | None, Query(ge=0, lt=2**63)] = None,
) -> AuditPage:
    """Changes, and answers to questions, newest first. A removed agent's events stay."""
    events = [AuditEvent(**row) for row in par.fleet.store.audit.page(agent, before, limit + 1)]
    return AuditPage(events=events[:limit], next=events[-2].id if events[limit:] else None)
