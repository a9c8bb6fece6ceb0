"""One worker process, as the supervisor sees it: how to reach it, judge it and end it."""

import asyncio
import contextlib
import math
import os
import signal
import time
from collections.abc import Callable, Coroutine
from functools import cached_property
from typing import Any, TypeVar

import grpc

from par_supervisor.store.revision import Revision
from par_supervisor.system.limits import Group
from par_supervisor.system.reaper import describe_exit
from par_supervisor.workers.forker import Blank
from par_supervisor.workers.logs import OutputReader
from par_supervisor.workers.reasons import Reason
from par_wire.errors import AgentError, worker_died
from par_wire.http.upstream import Upstream
from par_wire.interrupts import Interruptible
from par_wire.link import Link
from par_wire.rpc.status import open_channel
from par_wire.spec import STACK_SIGNAL, WorkerSpec

T = TypeVar("T")

# Each ping wakes a worker, and a hang takes a whole timeout to tell from work anyway.
_PING_SECONDS = (5.0, 30.0)
# For the stack to begin, as a throttled worker may be paused; then for the rest of it.
_STACK_PATIENCE = 3.0
_STACK_TIME = 0.3
# After its calls, for an app's lifespan to end; then SIGTERM gets the second figure.
_EXIT_GRACE = 5.0
_TERM_GRACE = 0.5
# For calls to pass on what a worker sent before it ended.
_LAST_WORDS = 0.5


class WorkerProcess:
    def __init__(
        self,
        blank: Blank,
        revision: Revision,
        spec: WorkerSpec,
        group: Group,
        output: OutputReader,
        sockets: tuple[str, str],
        resources: contextlib.AsyncExitStack,
    ) -> None:
        self.revision = revision
        self.pid = blank.pid
        self.exited = blank.exited
        self.http_port = spec.http_port
        self.grpc_port = spec.grpc_port
        self.http_socket, self.grpc_socket = sockets
        self.group = group
        self.output = output
        self.link = Link()
        self.upstream = Upstream(self.http_socket)
        self.in_flight = 0
        self.calls: set[Interruptible] = set()  # Those in flight that hold a place in the router.
        self.runs = 0
        self.stop_by = math.inf  # When a stop cuts off its runs, on the monotonic clock.
        self.reason = Reason.STOP  # Why it is ended, once it retires.
        self.told_to_exit = False
        self._on_unused: Callable[[], object] | None = None
        self._resources = resources
        self._destroying: asyncio.Task[None] | None = None
        # A child that it forked may hold the other end open.
        self.exited.add_done_callback(lambda _: self.link.close())

    @cached_property
    def channel(self) -> grpc.aio.Channel:
        """To the agent's own gRPC services."""
        return open_channel(f"unix:{self.grpc_socket}")

    @property
    def parting_error(self) -> list[Any]:
        """What the calls that it cuts off are told, as it travels over a link."""
        error = self.reason.error(self.revision.manifest.name)
        return [error.code, error.message, error.status]

    def loss(self) -> AgentError:
        """For a call that it left without an answer. It crashed, unless it was told to exit."""
        name = self.revision.manifest.name
        return self.reason.error(name) if self.told_to_exit else worker_died(name)

    async def wait_exit(self, seconds: float) -> bool:
        await asyncio.wait([self.exited], timeout=seconds)
        return self.exited.done()

    async def unless_it_exits(self, work: Coroutine[object, object, T]) -> T | None:
        task = asyncio.create_task(work)
        try:
            either: list[asyncio.Future[Any]] = [self.exited, task]
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        finally:
            task.cancel()
        return None if self.exited.done() else task.result()

    async def ping(self) -> dict[str, float]:
        reply: Any = await self.link.request("ping")
        try:
            return {key: float(reply[key]) for key in ("idle_for", "overrun")}
        except (TypeError, LookupError, ValueError):
            raise AgentError(
                "bad_reply", "The worker's reply to a ping is malformed.", 502
            ) from None

    async def watch(self, timeout: float, grace: float) -> str:
        """Wait until the worker has died or is found hung, and say what happened."""
        return self.explain(await self.unless_it_exits(self.find_hang(timeout, grace, grace)))

    def explain(self, cause: str | None = None) -> str:
        if cause is None:
            limit = self.group.stopped_for()
            cause = f"was {limit}" if limit else describe_exit(self.exited.result())
        output = self.output.last_lines()
        return f"The worker {cause}." + (f" Its last output:\n{output}" if output else "")

    async def dump_stack(self) -> None:
        before, deadline = self.output.bytes_read, time.monotonic() + _STACK_PATIENCE
        self._signal(STACK_SIGNAL)
        while self.output.bytes_read == before and time.monotonic() < deadline:
            if await self.wait_exit(0.02):
                return
        await self.wait_exit(_STACK_TIME)

    async def find_hang(self, timeout: float, grace: float, longest_overrun: float) -> str:
        """The loop that serves calls answers the ping, and a call may hold it for `timeout`."""
        shortest, longest = _PING_SECONDS
        while True:
            await asyncio.sleep(min(timeout, longest, max(shortest, timeout / 10)))
            try:
                async with asyncio.timeout(timeout + grace):
                    overrun = (await self.ping())["overrun"]
            except TimeoutError:
                await self.dump_stack()
                self.link.close()
                return f"hung: it did not answer for {timeout + grace:g} s"
            except AgentError:
                await self.wait_exit(_EXIT_GRACE)
                self.link.close()
                return "lost its link to the supervisor"
            if overrun > longest_overrun:
                await self.dump_stack()
                return f"hung: a handler ran on for {overrun:.0f} s past its timeout"

    def call_ended(self) -> None:
        self.in_flight -= 1
        if self._on_unused and not self.in_flight:
            self._on_unused()

    async def calls_finished(self) -> None:
        while self.in_flight:
            unused = asyncio.Event()
            self._on_unused = unused.set
            await unused.wait()

    async def own_calls_finished(self) -> None:
        """The worker knows of work that outlasts its reply, such as an app's background tasks."""
        with contextlib.suppress(AgentError):
            await self.link.request("calls_finished")

    async def end_streams(self) -> None:
        with contextlib.suppress(AgentError):
            await self.link.request("end_streams", error=self.parting_error)

    async def finish(self) -> None:
        """Have it cut off its calls and exit; then SIGTERM; `destroy` deals with what is left."""
        self.told_to_exit = not self.exited.done()
        with contextlib.suppress(TimeoutError, AgentError):
            async with asyncio.timeout(_EXIT_GRACE):
                await self.link.request("exit", error=self.parting_error)
                await asyncio.shield(self.exited)
        self._signal(signal.SIGTERM)
        await self.wait_exit(_TERM_GRACE)

    async def destroy(self) -> None:
        """Kill its whole tree and free what it held, even if the caller is cancelled."""
        if self._destroying is None:
            self._signal(signal.SIGKILL)
            self._destroying = asyncio.create_task(self._destroy())
        try:
            await asyncio.shield(self._destroying)
        except asyncio.CancelledError:
            await asyncio.wait([self._destroying])
            raise

    async def _destroy(self) -> None:
        self.upstream.close()
        await self.group.destroy()
        await self.wait_exit(_EXIT_GRACE)
        await self._end_calls()
        self.output.close()
        self.link.close()
        self.link.handlers = {}  # They refer back to this, which would wait for a full collection.
        if "channel" in self.__dict__:
            await self.channel.close(grace=1)
        await self._resources.aclose()

    async def _end_calls(self) -> None:
        """A call that waits for its client to read would never notice that its worker has gone."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_LAST_WORDS):
                await self.calls_finished()
        for call in self.calls:
            call.interrupt(self.loss())

    def _signal(self, number: int) -> None:
        if not self.exited.done():  # Until it is collected, the pid can't be another's.
            os.kill(self.pid, number)
