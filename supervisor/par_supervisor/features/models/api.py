"""What agents have asked of models, and what that cost."""

from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, Query, Request, Response
from pydantic import BaseModel, Field

from par_supervisor.api.dependencies import Par, require_admin
from par_supervisor.features.models import records
from par_wire.models.ledger_tables import read_totals


async def _save(request: Request) -> None:
    await request.app.state.model_saver.save()


router = APIRouter(
    prefix="/v1", tags=["models"], dependencies=[Depends(require_admin), Depends(_save)]
)
Group = Literal["agent", "model", "principal", "day"]


class Usage(BaseModel):
    input_tokens: int
    output_tokens: int
    cached_tokens: int = Field(description="The part of the input that was read from a cache.")
    cost: float | None = Field(description="Of the models that have a price.")


class ModelCall(BaseModel):
    id: int
    agent: str
    version: str
    operation: Literal["chat", "embeddings"]
    model: str
    endpoint: str
    status: int
    error: str | None
    usage: Usage
    estimated: bool = Field(description="Whether PAR had to estimate any of the tokens.")
    started_at: str
    duration_ms: float
    request_id: str | None = Field(description="Null for a request with a worker's own key.")
    run: str | None
    principal: str | None
    request: Any = Field(default=None, description="Only with `record_prompts`, as is the reply.")
    reply: Any = None


class ModelCalls(BaseModel):
    calls: list[ModelCall]
    next: int | None = Field(description="Give it as `before` for the next page.")


class UsageRow(Usage):
    """It has those of `agent`, `model`, `principal` and `day` that `by` names. Null is unknown."""

    agent: str | None = None
    model: str | None = None
    principal: str | None = None
    day: str | None = None
    requests: int


class UsageRows(BaseModel):
    since: str
    usage: list[UsageRow]


@router.get("/model-calls", response_model=ModelCalls)
async def list_model_calls(
    par: Par,
    agent: str | None = None,
    run: str | None = None,
    before: Annotated[int | None, Query(ge=0, lt=2**63)] = None,
    limit: Annotated[int, Query(ge=1, le=1000)] = 100,
) -> Response:
    return Response(records.page(par.db, agent, run, before, limit), media_type="application/json")


@router.get("/usage", response_model_exclude_unset=True)
async def sum_usage(
    par: Par,
    by: Annotated[list[Group], Query(default_factory=lambda: ["agent", "model"])],
    agent: str | None = None,
    days: Annotated[int, Query(ge=1, le=3650, description="UTC days, ending with today.")] = 30,
) -> UsageRows:
    if agent is not None:
        par.fleet.get(agent)
    since = par.fleet.ledger.day(days - 1)
    rows = [
        UsageRow(
            requests=total.requests, **vars(total.spent), **{k: v or None for k, v in group.items()}
        )
        for group, total in read_totals(par.db, agent, since, tuple(dict.fromkeys(by)))
    ]
    return UsageRows(since=since, usage=rows)
