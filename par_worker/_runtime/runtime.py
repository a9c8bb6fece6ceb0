"""Everything that the calls of one worker share."""

from __future__ import annotations

import asyncio
import contextvars
import copy
import logging
import os
import threading
import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, ClassVar, Protocol, TypeVar, cast

from apkg_tools.manifest import Manifest
from par_wire.alarms import Alarm
from par_wire.errors import AgentError
from par_wire.link import Link
from par_wire.messages import DescribeCallees, ExportFacts, Message
from par_wire.redaction import Redactor
from par_wire.spec import CallLimits, Mount, RuntimePython
from par_wire.tickets import Caller, own_principal
from par_worker._runtime.mounts import Mounts
from par_worker._runtime.reporter import Reporter
from par_worker._runtime.sdk_process import SdkProcess
from par_worker.context import CURRENT, AgentInfo, Context, OutgoingCall
from par_worker.run import Run
from par_worker.state import State

T = TypeVar("T")
HANDLER_THREADS = 40
_LARGE_REQUEST = 16 * 1024
log = logging.getLogger("par")


class Peers(Protocol):
    """Carries `ctx.call` and `ctx.stream`. JSON text both ways; failures are AgentErrors."""

    async def call(self, call: OutgoingCall) -> str | bytes: ...

    def stream(self, call: OutgoingCall) -> AsyncGenerator[str | bytes, None]: ...


class Runtime:
    current: ClassVar[Runtime | None] = None

    def __init__(
        self,
        manifest: Manifest,
        workspace: Path,
        peers: Peers,
        *,
        link: Link | None = None,
        temp: str | None = None,
        mode: str = "worker",
        isolation: str = "auto",
        limits: CallLimits | None = None,
        secrets: Iterable[str] = (),
        mounts: Sequence[Mount] | None = None,
        runtime_python: RuntimePython | None = None,
    ) -> None:
        self.manifest = manifest
        self.workspace = workspace
        self.mounts = Mounts(manifest.name, mounts)
        self.peers = peers
        self.sdks = SdkProcess(runtime_python)
        self.link = link
        self.temp = temp
        self.describe_callees = self._ask_for_callees  # A TestAgent has its own.
        self.reporter = Reporter(link)
        self.limits = limits or CallLimits()
        self.redactor = Redactor(secrets)
        self.state = State(workspace)
        self.settings = settings_for(manifest, mode)
        resources = manifest.resources.memory, manifest.resources.cpu, manifest.resources.processes
        hosts = tuple(manifest.network) if link and isinstance(manifest.network, list) else ()
        self.info = AgentInfo(
            manifest.name,
            manifest.version,
            mode,
            isolation,
            *resources,
            hosts,
            tuple(manifest.calls),
        )
        self.loop = asyncio.get_running_loop()
        self.spare_alarms: list[Alarm] = []
        self.threads = ThreadPoolExecutor(HANDLER_THREADS, thread_name_prefix="handler")
        self._busy_threads: dict[object, tuple[float, Run | None]] = {}
        self._large_request = asyncio.Lock()
        # With no supervisor, what answers the messages of an attempt, by its key.
        self.local_runs: dict[str, Callable[[Message[Any]], Awaitable[Any]]] = {}
        self._shutdown_hooks: list[Callable[[], Awaitable[object]]] = [self.sdks.close]
        self._tasks: set[asyncio.Task[None]] = set()
        Runtime.current = self

    def own_context(self) -> Context:
        return Context(self, Caller(None, own_principal(self.info.name)), os.urandom(8).hex())

    def start_task(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Start work that may outlast its caller. The loop alone would not keep the task alive."""
        task = asyncio.Task(work)  # `create_task` would make it a branch of a durable run.
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    def in_thread(self, function: Callable[[], T]) -> Awaitable[T]:
        def run() -> T:
            ctx = CURRENT.get(None)
            deadline = time.monotonic() + self.manifest.timeout
            # Not keyed by `run` itself: that cycle would keep the arguments until a collection.
            thread = threading.get_ident()
            self._busy_threads[thread] = deadline, ctx.run if ctx else None
            try:
                return function()
            except StopIteration as error:  # A future can't carry it: the caller would hang.
                raise RuntimeError("the handler raised StopIteration") from error
            finally:
                del self._busy_threads[thread]

        return self.loop.run_in_executor(self.threads, contextvars.copy_context().run, run)

    def longest_overrun(self) -> float:
        """Seconds by which the most overdue sync handler has outlived the agent's timeout."""
        now = time.monotonic()
        deadlines = [
            max(deadline, run.excused_until) if run else deadline
            for deadline, run in list(self._busy_threads.values())
        ]
        return max(0.0, now - min(deadlines, default=now))

    def has_threads(self, run: Run) -> bool:
        return any(owner is run for _, owner in list(self._busy_threads.values()))

    async def ask_supervisor(self, message: Message[T], size: int = 0) -> T:
        """Send a request. Large ones go one at a time, as the link closes if too much queues."""
        if self.link is None:
            if answer := self.local_runs.get(getattr(message, "key", "")):
                return cast(T, await answer(message))
            problem = "Runs and topics need a supervisor. Deploy this to `par-supervisor serve`."
            raise AgentError("no_supervisor", problem, 503)
        if size < _LARGE_REQUEST:
            return await self.link.ask(message)
        async with self._large_request:
            return await self.link.ask(message)

    async def _ask_for_callees(self) -> dict[str, list[ExportFacts]]:
        return await self.link.ask(DescribeCallees()) if self.link else {}

    def on_shutdown(self, hook: Callable[[], Awaitable[object]]) -> None:
        self._shutdown_hooks.append(hook)

    async def close(self) -> None:
        for hook in reversed(self._shutdown_hooks):
            try:
                await hook()
            except Exception:
                log.exception("A shutdown hook failed")
        await self.reporter.close()
        self.threads.shutdown(wait=False, cancel_futures=True)


def settings_for(manifest: Manifest, mode: str) -> dict[str, Any]:
    overlay = manifest.modes.get("par" if mode == "worker" else mode, {})
    return merge(manifest.settings, overlay)


def merge(base: dict[str, Any], overlay: dict[str, Any]) -> dict[str, Any]:
    merged = copy.deepcopy(base)
    for key, value in overlay.items():
        both_maps = isinstance(value, dict) and isinstance(merged.get(key), dict)
        merged[key] = merge(merged[key], value) if both_maps else copy.deepcopy(value)
    return merged
