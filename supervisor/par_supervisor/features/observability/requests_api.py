"""`/v1/requests`."""

import sys
from collections import deque
from itertools import islice
from typing import Annotated

from fastapi import APIRouter, Path, Query
from pydantic import BaseModel, Field

from par_supervisor.agents.fleet import Fleet
from par_supervisor.api.dependencies import Par
from par_supervisor.api.listing import in_slices
from par_supervisor.features.observability.requests import table
from par_supervisor.features.observability.requests.entries import (
    Entry,
    Usage,
    nested,
    working_times,
)
from par_supervisor.features.observability.requests.log_lines import LogLine, lines_of
from par_supervisor.features.observability.requests.timeline import MOST_ENTRIES, gather, of_call
from par_supervisor.features.observability.viewer import Saved, Viewing
from par_wire.errors import AgentError

router = APIRouter(prefix="/v1/requests", tags=["observability"])
_MOST_LINES = 200  # Of each agent.


class Requests(BaseModel):
    requests: list[Entry]
    next: int | None = Field(description="Give it as `before` for the next page.")


class Timeline(BaseModel):
    id: str
    entries: list[Entry]
    truncated: bool = Field(description=f"Whether it has more than these {MOST_ENTRIES} entries.")
    usage: Usage = Field(description="The sum over its entries.")
    log: list[LogLine]


@router.get("")
async def list_requests(
    par: Par,
    viewer: Viewing,
    _: Saved,
    agent: str | None = None,
    only: table.Only | None = None,
    before: Annotated[int | None, Query(ge=1, lt=2**63)] = None,
    limit: Annotated[int, Query(ge=1, le=500)] = 50,
) -> Requests:
    """Ended calls, newest first. With `agent`, the calls that other agents made to it too."""
    if agent is not None:
        viewer.check(agent)
    rows = table.newest(par.db, [agent] if agent else viewer.agents, only, before, limit + 1)
    following = rows[limit - 1][0] if len(rows) > limit else None
    return Requests(requests=[of_call(call) for _, call in rows[:limit]], next=following)


@router.get("/{id}")
async def get_request(
    par: Par, viewer: Viewing, _: Saved, id: Annotated[str, Path(max_length=128)]
) -> Timeline:
    """All that is recorded of a request or a run, in the agents that this token manages."""
    visible = (entry for entry in gather(par.db, id) if viewer.sees(entry.agent))
    entries = [entry async for entry in in_slices(islice(visible, MOST_ENTRIES + 1))]
    if not entries:
        message = (
            f"Nothing is recorded of the request or run {id}. A call is recorded once it has "
            "ended, and only the newest are kept."
        )
        raise AgentError("not_found", message, 404)
    shown = nested(entries[:MOST_ENTRIES])
    spent = [entry.usage for entry in shown if entry.usage]
    costs = [each.cost for each in spent if each.cost is not None]
    usage = Usage(
        input_tokens=sum(each.input_tokens for each in spent),
        output_tokens=sum(each.output_tokens for each in spent),
        cost=sum(costs) if costs else None,
    )
    log = await _log_of(par.fleet, shown)
    return Timeline(id=id, entries=shown, truncated=len(entries) > len(shown), usage=usage, log=log)


async def _log_of(fleet: Fleet, entries: list[Entry]) -> list[LogLine]:
    ids, lines = {entry.request_id for entry in entries}, []
    for name in dict.fromkeys(entry.agent for entry in entries):
        if (agent := fleet.agents.get(name)) is None:
            continue
        own = [entry for entry in entries if entry.agent == name]
        found = lines_of(await agent.log.last(sys.maxsize), name, ids, working_times(own))
        certain, others = (deque[tuple[int, LogLine]](maxlen=_MOST_LINES) for _ in range(2))
        async for number, line in in_slices(enumerate(found)):
            (certain if line.certain else others).append((number, line))
        kept = [*others, *certain][-_MOST_LINES:]
        lines += [line for _, line in sorted(kept)]
    return sorted(lines, key=lambda line: line.time)
