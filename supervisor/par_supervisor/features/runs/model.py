"""What a run is, and the moves between its states. No I/O."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from enum import Enum, StrEnum, auto
from typing import Any, Literal, NamedTuple, Self

from pydantic import BaseModel, ConfigDict, Field

from par_supervisor.auth.policy import Policy
from par_wire.errors import AgentError
from par_wire.tickets import Caller


class RunState(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    PAUSED = "paused"
    WAITING = "waiting"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"
    INTERRUPTED = "interrupted"
    SKIPPED = "skipped"

    @property
    def ended(self) -> bool:
        """Nothing more happens to it, unless someone resumes it."""
        return self not in OPEN


UNDER_WAY = frozenset({RunState.RUNNING, RunState.PAUSED})
OPEN = UNDER_WAY | {RunState.QUEUED, RunState.WAITING}
RESUMABLE = frozenset({RunState.INTERRUPTED, RunState.FAILED})

# State: the states that lead to it.
REACHED_FROM: Mapping[RunState, Collection[RunState]] = {
    RunState.QUEUED: RESUMABLE | UNDER_WAY | {RunState.WAITING},
    RunState.RUNNING: {RunState.QUEUED, RunState.PAUSED},
    RunState.PAUSED: {RunState.RUNNING},
    RunState.WAITING: UNDER_WAY,
    RunState.SUCCEEDED: UNDER_WAY,
    RunState.FAILED: OPEN,
    RunState.CANCELLED: OPEN | {RunState.INTERRUPTED},
    RunState.INTERRUPTED: UNDER_WAY,
    RunState.SKIPPED: {RunState.QUEUED},
}

SCHEDULE, CYCLE, TOPIC, CALL = "schedule", "cycle", "topic", "call"


class RunUsage(BaseModel):
    input_tokens: int = Field(default=0, ge=0, le=10**15)
    output_tokens: int = Field(default=0, ge=0, le=10**15)
    cost: float | None = Field(default=None, ge=0, allow_inf_nan=False)

    def added_to(self, stored: str | None) -> "RunUsage":
        """The sum of this and a usage as the store has it."""
        other = RunUsage.model_validate_json(stored or "{}")
        costs = [cost for cost in (self.cost, other.cost) if cost is not None]
        return RunUsage(
            input_tokens=min(self.input_tokens + other.input_tokens, 10**15),
            output_tokens=min(self.output_tokens + other.output_tokens, 10**15),
            cost=sum(costs) if costs else None,
        )


class RunError(BaseModel):
    code: str
    message: str
    status: int
    details: Any = None


class WaitingFor(BaseModel):
    model_config = ConfigDict(serialize_by_alias=True)

    id: int = Field(description="Tells it from another question of the same name.")
    kind: Literal["ask", "sleep"]
    name: str
    question: str | None = None
    answer_schema: Any = Field(default=None, alias="schema", description="A JSON Schema.")
    by: Literal["caller", "approver"] | None = Field(default=None, description="Who may answer.")
    until: datetime | None = Field(description="When the sleep ends, or the question times out.")


class Run(BaseModel):
    id: str
    agent: str
    export: str
    state: RunState
    output: Any = Field(description="The result; for a stream, its last item.")
    error: RunError | None = Field(description="Why it ended, or why it waits for a retry.")
    usage: RunUsage = Field(description="What it and its callees spent, over all attempts.")
    pause: Any = Field(description="What a paused run shows.")
    pause_id: int | None = Field(None, description="Tells this pause from the run's others.")
    waiting_for: WaitingFor | None = Field(description="The first of `waits`.")
    waits: list[WaitingFor] = Field(
        description="All that a waiting run waits for, questions first."
    )
    omitted: list[str] = Field(description="Fields too large for a list. Get the run for them.")
    attempt: int = Field(description="How often it has begun.")
    step: bool
    source: str = Field(description="What started it, such as api, call, schedule or topic.")
    principal: str
    metadata: dict[str, Any]
    version: str | None = Field(description="The agent's version at the last attempt.")
    created_at: datetime
    started_at: datetime | None
    finished_at: datetime | None

    @property
    def has_question(self) -> bool:
        return self.waiting_for is not None and self.waiting_for.kind == "ask"

    def for_approver(self) -> Self:
        """As it is shown to one who may only answer it: with no outcome, and no other question."""
        waits = [wait for wait in self.waits if wait.by == "approver"]
        hidden: dict[str, Any] = {"output": None, "pause": None, "error": None, "omitted": []}
        shown = {"waits": waits, "waiting_for": next(iter(waits), None)}
        return self.model_copy(update=hidden | shown)


class Halt(Enum):
    """What, besides its end, makes a follower of a run stop."""

    NOTHING = auto()
    QUESTION = auto()
    WAIT = auto()


class RunPage(BaseModel):
    runs: list[Run]
    next: int | None = Field(description="Give it as `before` for the next page.")


EventKind = Literal["state", "item", "event"]


class RunEvent(NamedTuple):
    id: int
    kind: EventKind
    data: bytes

    def server_sent(self) -> bytes:
        name = b"event: state\n" if self.kind == "state" else b""
        return b"id: %d\n%sdata: %s\n\n" % (self.id, name, self.data)


@dataclass(frozen=True)
class Submission:
    agent: str
    export: str
    input: bytes
    principal: str
    source: str = "api"
    metadata: Mapping[str, Any] = field(default_factory=dict)
    step: bool = False
    caller: str | None = None
    depth: int = 0
    lane: str = ""
    # The W3C traceparent of whoever asked for it.
    traceparent: str | None = None
    callback_url: str | None = None
    # The request id of the agent's call that asked for it. Beneath a run, that is the run's id.
    request_id: str | None = None


@dataclass(frozen=True)
class RunFilter:
    agent: str | None = None
    principal: str | None = None
    states: Collection[RunState] = ()
    source: str | None = None
    # Pairs that its metadata holds, at any depth.
    metadata: Mapping[str, str] = field(default_factory=dict)
    changed_since: float | None = None
    has_question: bool | None = None
    among_agents: Collection[str] | None = None
    # Also the runs of these agents that wait for an approver, whoever started them.
    to_approve: Collection[str] = ()
    # Also the runs of these agents, whoever started them.
    managed: Collection[str] = ()

    def seen_by(self, viewer: str, policy: Policy) -> Self:
        """Narrowed to the runs for which `Policy.may_see_run` holds."""
        if policy.is_admin(viewer):
            return self
        agents = policy.reach(viewer) if self.principal in (None, viewer) else ()
        return replace(self, principal=viewer, among_agents=agents)


def check_still_allowed(row: Any, policy: Policy) -> None:
    """Raises unless whoever started this stored run could start it now."""
    topic = row["lane"].split(":")[1] if row["source"] == TOPIC else None
    policy.check_run(Caller(row["caller"], row["principal"]), row["agent"], row["export"], topic)


def refusal_of(row: Any, policy: Policy) -> AgentError | None:
    try:
        check_still_allowed(row, policy)
    except AgentError as refusal:
        return refusal
    return None
