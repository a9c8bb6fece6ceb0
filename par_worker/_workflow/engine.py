"""Runs a workflow: takes the lock, applies the timeout, does the steps, records the outcome."""

import asyncio
import contextlib
import os
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path
from typing import Any

from apkg_tools.manifest import Export
from apkg_tools.workflow_format.definition import Workflow
from apkg_tools.workflow_format.files import FOLDERS
from apkg_tools.workflow_format.reader import parse_workflow
from par_wire.errors import AgentError
from par_worker._durable.named import NamedSteps
from par_worker._exports.served import FunctionExport
from par_worker._workflow.evaluator import Evaluator
from par_worker._workflow.execution import Execution, MemorySteps, Progress, StepStore
from par_worker._workflow.file_lock import FileLock
from par_worker._workflow.files import own_file
from par_worker._workflow.records import Records, now
from par_worker._workflow.reloading import ReloadingFile
from par_worker._workflow.steps import run_steps
from par_worker._workflow.tool_loop import run_tool_loop
from par_worker.context import Context

FOREVER = 3650 * 86400.0
_START = "(start)"


class Engine:
    """A worker has one. Creating it raises PackageError if the workflow's file is not valid."""

    def __init__(
        self,
        file: Path,
        fallback: Path | None = None,
        default_timeout: float | None = None,
        find_model: Callable[[], Awaitable[None]] | None = None,
    ) -> None:
        self.source = ReloadingFile(file, parse_workflow, fallback)
        self._default_timeout = default_timeout
        self._find_model = find_model
        self._shared: tuple[Evaluator, FileLock] | None = None

    async def run(
        self, input: dict[str, Any], ctx: Context, store: StepStore | None = None
    ) -> dict[str, Any]:
        workflow, problem = self.source.refresh(), self.source.problem
        evaluator, lock = self._set_up(ctx)
        seconds = workflow.timeout or self._default_timeout or ctx.runtime.manifest.timeout
        async with _lock_and_timeout(ctx, seconds, lock if workflow.uses_state else None) as limit:
            store = store or MemorySteps(os.urandom(8).hex(), {})
            records = Records(ctx.state, store.id)
            event = "run_resumed" if store.checkpoint or store.has(_START) else "run_started"
            progress = await _progress(workflow, records, store)
            run = Execution(ctx, workflow, input, progress, records, evaluator, store)
            try:
                await asyncio.to_thread(_record, run, "running", event)
                if problem:
                    await run.report("change_refused", {"error": problem[:1000]})
                if self._find_model and workflow.asks_model:
                    await self._find_model()
                result = await (run_steps(run) if workflow.steps else run_tool_loop(run))
            except BaseException as error:
                expired = limit.expired() or (ctx.timer is not None and ctx.timer.expired())
                # Not in a thread: a run that is being cancelled can't count on another await.
                _record_failure(run, _timeout_error(seconds) if expired else error)
                raise
            used = progress.iterations
            await asyncio.to_thread(_record, run, "succeeded", "run_succeeded", iterations=used)
        return {"result": result, "steps": progress.results, "iterations": used}

    def _set_up(self, ctx: Context) -> tuple[Evaluator, FileLock]:
        for folder in FOLDERS:
            (ctx.workspace / folder).mkdir(exist_ok=True)
        if self._shared is None:
            self._shared = Evaluator(), FileLock(own_file(ctx.workspace, "run.lock"))
            ctx.runtime.on_shutdown(self._shared[0].close)
        return self._shared


class WorkflowExport(FunctionExport):
    """The export `run`, which a manifest's `workflow` adds."""

    def __init__(self, declared: Export, file: Path) -> None:
        self._engine = Engine(file)
        super().__init__(declared, self._run)

    async def _run(self, input: dict[str, Any], ctx: Context) -> dict[str, Any]:
        run = ctx.run
        store = NamedSteps(run.steps, run.id, run.checkpoint) if run and run.steps else None
        return await self._engine.run(input, ctx, store)

    def describe(self) -> dict[str, Any]:
        workflow = self._engine.source.value
        description = workflow.description or " ".join(workflow.objectives)
        # Names the fields that expressions read, for forms and for models that call this.
        fields = sorted(field for name, field in workflow.reads if name == "input" and field)
        properties: dict[str, Any] = {field: {} for field in fields}
        schema = {"type": "object", "properties": properties, "additionalProperties": True}
        return super().describe() | {"description": description, "input_schema": schema}


@contextlib.asynccontextmanager
async def _lock_and_timeout(
    ctx: Context, seconds: float, lock: FileLock | None
) -> AsyncIterator[asyncio.Timeout]:
    """Wait for the lock, then start the timeout, so that the wait does not count against it."""
    if ctx.run:
        await ctx.run.set_timeout(FOREVER)
    async with lock.hold() if lock else contextlib.nullcontext():
        if ctx.run:  # A background run's timeout is kept by `ctx.run`, which leaves out pauses.
            await ctx.run.set_timeout(seconds)
        else:
            ctx.deadline = min(time.monotonic() + seconds, ctx.deadline or float("inf"))
        limit = asyncio.timeout(None if ctx.run else seconds)
        try:
            async with limit:
                yield limit
        except TimeoutError:
            if limit.expired():
                raise _timeout_error(seconds) from None
            raise


def _timeout_error(seconds: float) -> AgentError:
    message = f"The run did not end within {seconds:g} s. Raise `constraints.timeout`."
    return AgentError("timeout", message, 504)


async def _progress(workflow: Workflow, records: Records, store: StepStore) -> Progress:
    last_run, status = await asyncio.to_thread(records.last_outcome)

    async def start() -> dict[str, Any]:
        # Never before the last run: if the clock was set back, that time would be covered twice.
        return {"started": max(now(), last_run), "last_run": last_run, "last_status": status}

    progress = Progress.restore(store.checkpoint or await store.once(_START, start))
    if workflow.uses_last_run and last_run not in (progress.last_run, progress.started):
        message = (
            f"Another run has since succeeded, and has covered the time from {progress.last_run}. "
            "Going on would handle the same things twice, so leave this run as it is."
        )
        raise AgentError("superseded", message, 409)
    return progress


def _record(run: Execution, status: str, event: str, **facts: Any) -> None:
    run.records.note_status(status, started=run.progress.started)
    run.log(event, facts)


def _record_failure(run: Execution, error: BaseException) -> None:
    # A cancelled run can learn of its end from a refused report, before the cancel arrives.
    has_ended = isinstance(error, AgentError) and error.code == "run_ended"
    summary = run.summarise(error) if isinstance(error, Exception) and not has_ended else None
    status = "waiting" if run.store.is_waiting else "stopped" if summary is None else "failed"
    run.log(f"run_{status}", {"error": summary} if summary else {})
    with contextlib.suppress(OSError, ValueError):  # It must not hide the run's own error.
        run.records.note_status(status, summary)
