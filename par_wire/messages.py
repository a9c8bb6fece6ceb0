"""Every message between the supervisor and a worker, and the type of its reply.

The supervisor sends a `WorkerSpec` first, and the worker answers with `Ready`. Each gives its
sender's VERSION and capabilities: the names of the messages that it answers. A new message, or a
new field with a default, needs no new VERSION.
"""

import re
from dataclasses import dataclass, field
from typing import (
    Any,
    ClassVar,
    Generic,
    Literal,
    NamedTuple,
    TypeVar,
    dataclass_transform,
    get_args,
)

from pydantic import TypeAdapter

from par_wire.affinity import Affinity
from par_wire.errors import AgentError

R = TypeVar("R")
RecordKind = Literal["event", "item", "checkpoint", "pause"]
LARGEST_EVENT = 2**20
# Of a checkpoint, a step's result or a published message: half of what the link carries.
LARGEST_VALUE = 8 * 2**20
# How a step's outcome is stored. A "retake" failed, and its run was resumed since.
StepForm = Literal["json", "pickle", "error", "timeout", "cancelled", "retake"]
LARGEST_QUESTION = 32 * 1024  # With its schema.
LONGEST_WARNING = 500
MOST_PROJECT_FILES = 20_000
LONGEST_WAIT = 100 * 365 * 86400


@dataclass_transform(frozen_default=True)
class Message(Generic[R]):
    """A subclass is a frozen dataclass, named in snake case on the link. `R` is its reply.

    One field may be `bytes` of JSON, which the receiver gets unparsed.
    """

    method: ClassVar[str]
    parser: ClassVar[TypeAdapter[Any]]
    reply_parser: ClassVar[TypeAdapter[Any]]

    def __init_subclass__(cls) -> None:
        cls.method = re.sub(r"\B(?=[A-Z])", "_", cls.__name__).lower()
        cls.parser = TypeAdapter(dataclass(frozen=True)(cls))
        cls.reply_parser = TypeAdapter(get_args(vars(cls)["__orig_bases__"][0])[0])


class Cause(NamedTuple):
    """An error that a worker is to give to the calls that it ends."""

    code: str
    message: str
    status: int

    @classmethod
    def of(cls, error: AgentError) -> "Cause":
        return cls(error.code, error.message, error.status)


# From the supervisor to a worker.


class Liveness(NamedTuple):
    idle_for: float
    overrun: float  # Seconds by which the most overdue sync handler has outlived its timeout.


class Ping(Message[Liveness]):
    """Answered by the loop that serves calls, so silence means that the worker hangs."""


@dataclass(frozen=True)
class ExportFacts:
    name: str
    description: str
    internal: bool
    streaming: bool
    input_schema: dict[str, Any]
    output_schema: dict[str, Any]
    mcp: dict[str, Any] | None = None  # With `mcp_server`: the rest of the tool's definition.


class Describe(Message[list[ExportFacts]]):
    """Lists the agent's exports."""


class CallsFinished(Message[None]):
    """Answered once the worker has no call left, nor work that outlasts a reply."""


class EndStreams(Message[None]):
    cause: Cause


class Exit(Message[None]):
    cause: Cause


class Withdraw(Message[None]):
    """That agent may no longer call for that principal: refuse its tickets, and end its calls."""

    agent: str
    principal: str
    newest: float  # When the last ticket that it was given expires.
    cause: Cause


class RouteChanged(Message[None]):
    """Forget the route to this agent. Answered once no call is left on the `retired` socket."""

    agent: str
    retired: str | None = None
    cause: Cause | None = None  # For the calls that the retired worker leaves without an answer.


class Report(Message[None]):
    """Send `Observed` now, and not with the next batch."""


# Without these, a worker could not be watched, stopped or held to the access policy.
REQUIRED_OF_WORKERS = (Ping, Describe, Exit, Withdraw)


# From a worker to the supervisor.


class Ready(Message[None]):
    version: int
    capabilities: list[str]
    shadowed: tuple[str, ...] = ()  # Which of PROTOCOL_PATHS the agent has a route of its own at.


class Imported(Message[None]):
    """What a template could load for this agent. It comes before `Ready`, if the spec asks."""

    modules: list[str]
    statements: dict[str, list[int]]  # By file of the package: a checksum of each import.
    steady: bool  # Whether the agent left its process as it was.
    cut_because: str  # Why `modules` ends early, if it does.


class CheckCall(Message[None]):
    """Refused unless this worker may call that agent or URL now."""

    agent: str
    principal: str


@dataclass(frozen=True)
class Destination:
    ticket: str
    sockets: list[str | None]  # By replica; None while one is being started.
    affinity: Affinity | None = None
    canary: list[str | None] = field(default_factory=list)  # Its sockets, in the same way.
    percent: int = 0  # Of the calls, for the canary.


class Route(Message[Destination]):
    """Answered once the agent has a worker for that affinity slot, on that side of a canary."""

    agent: str
    principal: str
    slot: int | None
    canary: bool = False


class DescribeCallees(Message[dict[str, list[ExportFacts]]]):
    """Lists the exports of each deployed agent that this worker may call."""


class Publish(Message[list[str]]):
    """Answered with the ids of the subscribers' runs, once those are on disk."""

    topic: Any
    message: bytes
    principal: str
    depth: int
    traceparent: str | None
    idempotency_key: str | None = None


class Install(Message[str]):
    """Answered with the path of a new virtual environment, which the worker may only read.

    With a `project`, the worker has zipped that folder into NAME.zip, in its temporary folder.
    """

    name: str
    dependencies: list[str]
    project: str | None
    owner: str  # Whom the work is for. A project's build is kept only for them.


class Uninstall(Message[None]):
    """Deletes that environment, or stops making it."""

    name: str


class SetWarning(Message[None]):
    """What the agent's status shows for as long as this worker lives. Empty for nothing."""

    text: str


class Observed(Message[None]):
    """Counts of the calls from other agents, by export, and the spans that have ended.

    `ended` has some of those calls, each as: request id, export, caller, principal, status, error,
    start and seconds.
    """

    calls: dict[str, Any]
    spans: list[Any]
    ended: list[Any] = field(default_factory=list)


@dataclass(frozen=True)
class AttemptFacts:
    id: str
    attempt: int
    step: bool
    usage: dict[str, Any]
    depth: int
    input_size: int
    has_history: bool = False


class RunBegin(Message[AttemptFacts]):
    """The handler may be called only once this is answered. `key` is the call's RUN header."""

    key: str


class RunRecord(Message[None]):
    """Stores a value. All but an item are on disk by the reply. A pause also pauses the run."""

    key: str
    kind: RecordKind
    value: bytes


class RunWait(Message[bool]):
    """Answered once the paused run is resumed, with whether it is still in step mode."""

    key: str


class RunUsage(Message[None]):
    key: str
    usage: dict[str, Any]


class RunEnded(Message[None]):
    """The handler of a run that was stopped is over, and so are its threads."""

    key: str


class StoredStep(NamedTuple):
    id: int
    position: str
    name: str
    fingerprint: str
    form: StepForm
    value: Any


class RunHistory(Message[bytes]):
    """The run's next `StoredStep`s as JSON, in the order of their ends. Empty after the last."""

    key: str
    after: int


class RunStep(Message[bool]):
    """Stores a step. Answered once it is on disk, with True if no further step should begin."""

    key: str
    position: str
    name: str
    fingerprint: str
    started: float
    input: str  # JSON, to be shown.
    form: StepForm
    told: str  # JSON, to be shown in place of a value that is pickled.
    value: bytes


@dataclass(frozen=True)
class Wait:
    position: str
    name: str
    fingerprint: str
    seconds: float | None
    by: Literal["caller", "approver"] | None = None  # Who may answer. None for a sleep.
    question: str = ""
    schema: dict[str, Any] = field(default_factory=dict)


class RunSuspend(Message[None]):
    """Ends the attempt. The next follows once one of the waits is over, or at once with `go_on`."""

    key: str
    waits: list[Wait]
    go_on: bool


class RunRetake(Message[None]):
    """The run is about to fail. A resume is to take the steps at these positions again."""

    key: str
    positions: bytes


class RunCall(Message[str]):
    """Stores another agent's call to a durable export of this one. Answered with the run's id."""

    export: str
    input: bytes
    caller: str | None
    principal: str
    depth: int
    traceparent: str | None
    idempotency_key: str | None
    request_id: str | None = None


class RunProgress(NamedTuple):
    items: list[str]  # Each is JSON, as is the output.
    after: int
    output: str | None  # None until the run has succeeded.


class RunFollow(Message[RunProgress]):
    """What that run has done after this event. Refused with its error, or once it waits."""

    run: str
    after: int
