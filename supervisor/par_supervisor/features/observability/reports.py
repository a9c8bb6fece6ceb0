"""Receives workers' call counts and spans. Each is validated, and booked to the sender's agent."""

from collections.abc import Callable
from typing import Annotated, Literal

from pydantic import BaseModel, Field, ValidationError

from par_supervisor.agents.fleet import Fleet
from par_supervisor.gateway.recent import RECENT_CALLS, EndedCall
from par_supervisor.workers.worker import Worker
from par_wire.counters import LATENCY_BOUNDS, MOST_SPANS
from par_wire.errors import AgentError
from par_wire.messages import Observed

_Count = Annotated[int, Field(ge=0, le=10**9)]
_Nanoseconds = Annotated[int, Field(ge=0, lt=2**63)]
_Text = Annotated[str, Field(max_length=500)]
_BUCKETS = len(LATENCY_BOUNDS) + 1


class _Counts(BaseModel):
    statuses: dict[Annotated[int, Field(ge=100, le=599)], _Count]
    buckets: list[_Count] = Field(min_length=_BUCKETS, max_length=_BUCKETS)
    seconds: float = Field(ge=0, le=10**12)


class WorkerSpan(BaseModel):
    parent: str = Field(pattern=r"^00-[0-9a-f]{32}-[0-9a-f]{16}-01$")
    id: str = Field(pattern=r"^[0-9a-f]{16}$")
    name: _Text
    kind: Literal["server", "client"]
    start: _Nanoseconds
    end: _Nanoseconds
    attributes: dict[_Text, _Text | _Count | None] = Field(max_length=16)


# The fields of `Observed.ended`.
_Status = Annotated[int, Field(ge=100, le=599)]
_Seconds = Annotated[float, Field(ge=0, le=10**10)]
_RequestId = Annotated[str, Field(pattern=r"^[A-Za-z0-9_.:-]{1,128}$")]
_Ended = tuple[_RequestId, _Text, _Text | None, _Text, _Status, _Text | None, _Seconds, _Seconds]


class _Report(BaseModel):
    calls: dict[str, _Counts]
    spans: list[WorkerSpan] = Field(max_length=MOST_SPANS)
    ended: list[_Ended] = Field(max_length=MOST_SPANS)


async def receive_report(
    fleet: Fleet,
    export_spans: Callable[[str, str, list[WorkerSpan]], None] | None,
    worker: Worker,
    observed: Observed,
) -> None:
    try:
        report = _Report.model_validate(vars(observed))
    except ValidationError:
        raise AgentError("invalid_report", "This is not a report of calls and spans.") from None
    manifest = worker.revision.manifest
    agent = fleet.get(manifest.name)
    for request_id, export, caller, principal, status, error, started, seconds in report.ended:
        if RECENT_CALLS.on and RECENT_CALLS.admits(agent.name, status, seconds):
            whose = request_id, agent.name, export, "agent", caller, principal
            RECENT_CALLS.waiting.append(EndedCall(*whose, status, error, started, seconds))
    for export in {*agent.catalogue.declared, *(each.name for each in manifest.exports)}:
        if counts := report.calls.get(export):
            tally = agent.tallies[export, "agent"]
            for status, count in counts.statuses.items():
                tally.statuses[status] += count
            tally.buckets = [a + b for a, b in zip(tally.buckets, counts.buckets, strict=True)]
            tally.seconds += counts.seconds
            if export not in agent.catalogue.durable:  # That is a run, which counts by itself.
                agent.watch.count(worker, counts.statuses.items(), counts.seconds)
    if export_spans:
        export_spans(manifest.name, manifest.version, report.spans)
