"""`/v1/history`."""

from typing import Annotated, Literal

from fastapi import APIRouter, Query, Response
from pydantic import BaseModel, Field

from par_supervisor.api.dependencies import Par
from par_supervisor.api.listing import in_slices
from par_supervisor.features.observability.history import table
from par_supervisor.features.observability.history.series import (
    Series,
    mean_latency,
    readings_of,
    series_of,
)
from par_supervisor.features.observability.viewer import Saved, Viewing

router = APIRouter(prefix="/v1/history", tags=["observability"])
Period = Literal["5m", "15m", "1h", "6h", "24h", "7d"]
_UNITS = {"m": 60, "h": 3600, "d": 86400}


class History(BaseModel):
    step: int = Field(description="The length of each interval, in seconds.")
    times: list[int] = Field(description="When each interval began, in seconds since the epoch.")
    covered: list[float] = Field(description="For how many seconds of each a supervisor ran.")
    total: Series = Field(description="The fleet, or all the agents that this token manages.")
    agents: dict[str, Series]


class Rates(BaseModel):
    calls: float = Field(description="Per second, as are the errors.")
    errors: float
    latency_mean: float | None
    cpu_cores: float


class Latest(BaseModel):
    time: int = Field(description="When the newest interval began.")
    agents: dict[str, Rates] = Field(description="An agent that is left out has used nothing.")


@router.get("", response_model=History)
async def history(
    par: Par,
    viewer: Viewing,
    recorder: Saved,
    agent: Annotated[list[str], Query(default_factory=list, max_length=50)],
    period: Period = "1h",
) -> Response:
    """Calls, errors, latency, memory, CPU, restarts and model spend, up to the last reading."""
    for name in agent:
        viewer.check(name)
        par.fleet.get(name)
    length = int(period[:-1]) * _UNITS[period[-1]]
    step = min(step for step, kept in table.KEPT.items() if kept >= length)
    end = recorder.time // step * step + step
    times = range(end - length, end, step)
    fleet = table.read(par.db, table.FLEET, times)
    total = [fleet.get(time, table.Reading()) for time in times]
    # During a reload, two supervisors cover the same seconds.
    covered = [round(min(step, reading.span), 3) for reading in total]
    if viewer.agents is not None:
        parts = [readings_of(par.db, name, times) async for name in in_slices(viewer.agents)]
        total = [table.together(each, step) async for each in in_slices(zip(*parts, strict=True))]
    agents = {
        name: series_of(readings_of(par.db, name, times), covered)
        async for name in in_slices(agent)
    }
    found = History(
        step=step, times=[*times], covered=covered, total=series_of(total, covered), agents=agents
    )
    return Response(found.model_dump_json(), media_type="application/json")


@router.get("/latest", response_model=Latest)
async def latest(viewer: Viewing, recorder: Saved) -> Response:
    """The last reading of each agent."""
    span = recorder.sampler.span
    agents = {
        name: Rates(
            calls=round(sum(it.buckets) / span, 3),
            errors=round(it.errors / span, 3),
            latency_mean=mean_latency(it),
            cpu_cores=round(it.cores, 4),
        )
        async for name, it in in_slices(recorder.sampler.latest().items())
        if viewer.sees(name)
    }
    found = Latest(time=recorder.time, agents=agents)
    return Response(found.model_dump_json(), media_type="application/json")
