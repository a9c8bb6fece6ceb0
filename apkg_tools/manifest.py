"""The manifest after reading: one spelling for everything, in bytes and seconds.

Every worker imports this module, so it needs nothing but pydantic.
"""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

NAME_PATTERN = r"^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$"
ALL_AGENTS = "*"


class _Frozen(BaseModel):
    model_config = ConfigDict(frozen=True)


class Export(_Frozen):
    """One thing callers can call: a function, a workflow, or a self-serving agent's route."""

    name: str
    kind: Literal["function", "workflow", "http", "grpc"] = "function"
    handler: str | None = None
    internal: bool = False
    description: str = ""
    whole_body: bool = False
    path: str | None = None
    service: str | None = None


class Resources(_Frozen):
    """Limits on a worker's whole process tree. Sizes are bytes; threads count as processes."""

    cpu: float = 1.0
    memory: int = 512 * 2**20
    processes: int = 256
    open_files: int = 4096
    file_size: int | None = None


class Budget(_Frozen):
    tokens_per_run: int | None = None
    tokens_per_day: int | None = None


class Schedule(_Frozen):
    cron: str
    timezone: str = "UTC"
    export: str
    input: Any = Field(default_factory=dict)
    overlap: Literal["skip", "allow"] = "skip"
    missed: Literal["once", "skip"] = "once"


class Subscription(_Frozen):
    topic: str
    export: str


class Manifest(_Frozen):
    name: str = Field(pattern=NAME_PATTERN)
    version: str
    description: str = ""

    exports: list[Export] = Field(default_factory=list)
    main: str | None = None  # the entrypoint of an agent that serves by itself
    app: str | None = None
    grpc: str | None = None
    rest: str | None = None
    ui: str | None = None
    workflow: str | None = None

    dependencies: list[str] = Field(default_factory=list)
    environment: dict[str, str] = Field(default_factory=dict)  # ${NAME} is not filled yet
    secrets: list[str] = Field(default_factory=list)
    settings: dict[str, Any] = Field(default_factory=dict)
    modes: dict[str, dict[str, Any]] = Field(default_factory=dict)

    resources: Resources = Field(default_factory=Resources)
    replicas: int = 1
    affinity: str | None = None
    idle_timeout: float | None = None
    timeout: float = 300.0

    network: bool = True
    calls: list[str] = Field(default_factory=list)
    model: bool = False
    budget: Budget = Field(default_factory=Budget)

    mode: Literal["service", "scheduled", "autonomous"] = "service"
    cycle_pause: float = 5.0
    resume: Literal["manual", "auto"] = "manual"
    schedules: list[Schedule] = Field(default_factory=list)
    subscriptions: list[Subscription] = Field(default_factory=list)
