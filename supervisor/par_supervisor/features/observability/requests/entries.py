"""The entries of a timeline, and how they nest. No I/O."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel, Field

Kind = Literal["run", "call", "step", "wait", "model"]
# Two processes measured these times, and a worker's report of an end may trail its reply.
_SLACK = 0.005
_SHORTEST_PAUSE = 2.0  # A log's stamps are too coarse to tell closer times apart.


class Usage(BaseModel):
    input_tokens: int = 0
    output_tokens: int = 0
    cost: float | None = Field(default=None, description="Of the models that have a price.")


class Entry(BaseModel):
    kind: Kind
    agent: str
    name: str = Field(description="The export, step or model. Empty for an agent's own route.")
    request_id: str
    started_at: datetime
    duration_ms: float = Field(description="Up to now, for a run or a wait that has not ended.")
    depth: int = Field(default=0, description="It is inside the nearest entry above with less.")
    failed: bool = False
    status: int | None = Field(default=None, description="Of a call or a model call.")
    state: str | None = Field(default=None, description="Of a run, a step or a wait.")
    error: str | None = None
    route: str | None = None
    caller: str | None = Field(default=None, description="The agent that made this call or run.")
    principal: str | None = None
    usage: Usage | None = None
    model_call: int | None = Field(default=None, description="Its id in `/v1/model-calls`.")
    has_prompt: bool = False

    @property
    def start(self) -> float:
        return self.started_at.timestamp()

    @property
    def end(self) -> float:
        return self.start + self.duration_ms / 1000


def nested(entries: list[Entry]) -> list[Entry]:
    """In the order of a tree, each with its depth.

    No record names its parent, so each goes into the shortest entry that could have made it.
    """
    children: dict[int | None, list[Entry]] = {}
    under_way: list[Entry] = []
    for entry in sorted(entries, key=lambda it: (it.start, -it.end)):
        under_way = [it for it in under_way if it.end + _SLACK >= entry.start]
        makers = [it for it in under_way if _could_make(it, entry)]
        parent = min(
            makers, key=lambda it: (it.end + _SLACK < entry.end, it.duration_ms), default=None
        )
        entry.depth = parent.depth + 1 if parent else 0
        children.setdefault(id(parent) if parent else None, []).append(entry)
        if entry.kind not in ("model", "wait"):
            under_way.append(entry)
    ordered, left = [], children.get(None, [])[::-1]
    while left:
        ordered.append(entry := left.pop())
        left += children.get(id(entry), [])[::-1]
    return ordered


def working_times(entries: list[Entry]) -> list[tuple[float, float]]:
    """When an agent was at work on these, which a run that waits is not."""
    working = [it for it in entries if it.kind in ("call", "model") or it.state == "running"]
    times: list[tuple[float, float]] = []
    for start, end in sorted((it.start, it.end) for it in working or entries):
        if times and start - times[-1][1] < _SHORTEST_PAUSE:
            times[-1] = times[-1][0], max(end, times[-1][1])
        else:
            times.append((start, end))
    return times


def _could_make(outer: Entry, inner: Entry) -> bool:
    same = (outer.agent, outer.request_id) == (inner.agent, inner.request_id)
    if inner.kind == "run":  # Beneath the call that stands for it, or else beneath its caller.
        stands_for = outer.route == "agent" and (outer.agent, outer.name) == (
            inner.agent,
            inner.name,
        )
        return stands_for or outer.agent == inner.caller
    if inner.kind == "call" and inner.route == "agent":
        return outer.agent == inner.caller and outer.request_id == inner.request_id
    if inner.kind in ("call", "wait"):
        return same and outer.kind == "run"
    return same and (inner.kind == "model" or outer.kind != "step")
