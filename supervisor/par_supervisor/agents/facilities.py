"""What all agents share."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from par_supervisor.core.settings import Settings
from par_supervisor.core.tasks import Tasks
from par_supervisor.core.tracing import Tracer
from par_supervisor.store.agents import AgentStore
from par_supervisor.workers.launcher import Launcher

Agent = TypeVar("Agent")  # A ManagedAgent, whose module imports this one.


@dataclass
class Facilities(Generic[Agent]):
    settings: Settings
    store: AgentStore
    launcher: Launcher
    tasks: Tasks
    on_change: Callable[[Agent], None]
    on_verdict: Callable[[Agent], None]  # Its canary or its upgrade has failed.
    tracer: Tracer | None = None
    # Set by the feature `runs`. Stands in for the gateway's `call_export` if an export is durable.
    call_as_run: Callable[..., Awaitable[bytes | None]] = field(init=False)
