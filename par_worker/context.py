"""What a handler knows about its call, and what it can do from there."""

from __future__ import annotations

import asyncio
import time
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager, aclosing
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic_core import to_json

from par_wire.alarms import TimeLimit
from par_wire.errors import AgentError, CallError
from par_wire.messages import LONGEST_WARNING, Publish, SetWarning
from par_wire.tickets import Caller
from par_worker._runtime.blocking import Blocking
from par_worker._runtime.encoding import encode_with, from_json
from par_worker.run import Run, portable

if TYPE_CHECKING:
    from par_worker._durable.steps import Steps
    from par_worker._runtime.runtime import Runtime
    from par_worker.model import Model
    from par_worker.state import State
    from par_worker.tools import Tools


@dataclass(frozen=True, slots=True)
class AgentInfo:
    """The running agent: who it is, how it is hosted, and its limits."""

    name: str
    version: str
    mode: str
    isolation: str
    memory: int
    cpu: float
    processes: int
    hosts: tuple[str, ...] = ()
    """The list in `network`, where a supervisor holds the agent to it."""
    calls: tuple[str, ...] = ()
    """The list in `calls`, as the manifest or the operator gave it. It may hold `*`."""


@dataclass(slots=True)
class OutgoingCall:
    """One `ctx.call` or `ctx.stream`, with its input as JSON."""

    ctx: Context
    agent: str
    export: str
    body: bytes
    timeout: float | None
    idempotency_key: str | None = None


class Context:
    """Given to a handler that has a parameter of this type. One per call."""

    # None in a direct call.
    run: Run | None = None
    # What ends the handler when its time is over.
    timer: TimeLimit | None = None
    # The W3C traceparent of this call's span, if it is traced.
    traceparent: str | None = None
    # Given if the caller is a durable run. It is the same each time that run tries this call.
    idempotency_key: str | None = None

    def __init__(
        self,
        runtime: Runtime,
        caller: Caller,
        request_id: str,
        *,
        timeout: float | None = None,
        depth: int = 0,
    ) -> None:
        self.runtime = runtime
        self.caller = caller
        self.request_id = request_id
        self.depth = depth
        self.deadline = None if timeout is None else time.monotonic() + timeout
        self.cancelled = False

    @property
    def agent(self) -> AgentInfo:
        return self.runtime.info

    @property
    def workspace(self) -> Path:
        return self.runtime.workspace

    @property
    def mounts(self) -> dict[str, Path]:
        return self.runtime.mounts

    @property
    def state(self) -> State:
        return self.runtime.state

    @property
    def settings(self) -> dict[str, Any]:
        return self.runtime.settings

    @property
    def remaining(self) -> float | None:
        """Seconds until the call's deadline, or None if it has none."""
        return None if self.deadline is None else max(0.0, self.deadline - time.monotonic())

    @cached_property
    def model(self) -> Model:
        from par_worker.model import Model

        return Model(self)

    @cached_property
    def tools(self) -> Tools:
        from par_worker.tools import Tools

        return Tools(self)

    @cached_property
    def sync(self) -> Blocking:
        """The same methods for sync handlers: `ctx.sync.call(...)`, `ctx.sync.model...`."""
        if self.run is None or self.run.steps is None:
            return Blocking(self, self.runtime.loop)
        # A wait cancels the handler, and `except Exception` must not take that for a failure.
        return Blocking(self, self.runtime.loop, cancellation=asyncio.CancelledError)

    @property
    def steps(self) -> Steps | None:
        """What stores this call's steps. None unless the run is durable, and inside a step."""
        return self.run.steps if self.run and self.run.steps and self.run.steps.storing else None

    def cancel(self) -> None:
        """Tell a sync handler, whose thread can't be interrupted, that nobody waits for it."""
        self.cancelled = True
        if "sync" in self.__dict__:
            self.sync.cancel_pending()

    async def call(
        self, agent: str, export: str, input: Any = None, *, timeout: float | None = None
    ) -> Any:
        """Call another agent's export and return its result."""
        call = self._outgoing(agent, export, input, timeout)
        if steps := self.steps:
            step = steps.begin(f"call {agent}.{export}", input)
            call.idempotency_key = steps.key_of(step)
            return await steps.take(step, partial(self._call, call))
        return await self._call(call)

    async def _call(self, call: OutgoingCall) -> Any:
        try:
            output = await self.runtime.peers.call(call)
        except AgentError as error:
            raise CallError.of(error, call.agent) from None
        return from_json(output)

    async def stream(
        self, agent: str, export: str, input: Any = None, *, timeout: float | None = None
    ) -> AsyncIterator[Any]:
        """Call another agent's export and yield its items as they come."""
        call = self._outgoing(agent, export, input, timeout)
        if steps := self.steps:
            step = steps.begin(f"stream {agent}.{export}", input)
            call.idempotency_key = steps.key_of(step)
            items = steps.stream(step, partial(self._stream, call))
        else:
            items = self._stream(call)
        async with aclosing(items):
            async for item in items:
                yield item

    async def _stream(self, call: OutgoingCall) -> AsyncGenerator[Any, None]:
        try:
            async with aclosing(self.runtime.peers.stream(call)) as items:
                async for item in items:
                    yield from_json(item)
        except AgentError as error:
            raise CallError.of(error, call.agent) from None

    async def publish(self, topic: str, input: Any = None) -> list[str]:
        """Start a run for each of the topic's subscribers. Returns their ids once on disk."""
        message = portable({} if input is None else input, "message")
        request = Publish(topic, message, self.caller.principal, self.depth, self.traceparent)
        if steps := self.steps:
            step = steps.begin(f"publish {topic}", input)
            request = replace(request, idempotency_key=steps.key_of(step))
            send = partial(self.runtime.ask_supervisor, request, len(message))
            return list(await steps.take(step, send))
        return await self.runtime.ask_supervisor(request, len(message))

    def install(
        self, dependencies: Sequence[str] = (), *, project: Path | str | None = None
    ) -> AbstractAsyncContextManager[Path]:
        """A read-only virtual environment with these, for the length of an `async with` block."""
        from par_worker._runtime.installs import install

        return install(self, dependencies, project)

    async def set_warning(self, text: str | None) -> None:
        """Show this in the agent's status, until the worker ends or sets another, or None."""
        if self.runtime.link is not None:
            await self.runtime.ask_supervisor(SetWarning((text or "")[:LONGEST_WARNING]))

    def check_depth(self, agent: str) -> None:
        """Raises if a call to that agent would be nested too deeply."""
        if self.depth >= self.runtime.limits.call_depth:
            raise AgentError(
                "call_depth_exceeded",
                f"{self.agent.name} called {agent} at the depth limit of {self.depth} nested "
                "calls. Look for agents that call each other in a cycle.",
                508,
            )

    def _outgoing(self, agent: str, export: str, input: Any, timeout: float | None) -> OutgoingCall:
        try:
            self.check_depth(agent)
        except AgentError as error:
            raise CallError.of(error, agent) from None
        if (remaining := self.remaining) is not None:
            timeout = remaining if timeout is None else min(timeout, remaining)
        body = b"{}" if input is None else encode_with(to_json, input)
        key = self.run.key_of_call(agent, export, body) if self.run else None
        return OutgoingCall(self, agent, export, body, timeout, key)


CURRENT: ContextVar[Context] = ContextVar("par_context")


def current_context() -> Context:
    """The Context of the call in progress; outside a call, one that acts as the agent itself."""
    if (context := CURRENT.get(None)) is not None:
        return context
    from par_worker._runtime.runtime import Runtime

    if Runtime.current is None:
        raise RuntimeError("No agent is running here. In a test, use par_worker.testing.TestAgent.")
    return Runtime.current.own_context()
