"""A run, seen as an A2A task."""

import asyncio
import json
import math
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import replace

from a2a.types import (
    Artifact,
    Message,
    Part,
    Role,
    Task,
    TaskArtifactUpdateEvent,
    TaskState,
    TaskStatus,
    TaskStatusUpdateEvent,
)

from par_supervisor.bodies import LARGE
from par_supervisor.features.protocols.a2a.context import A2ARequest
from par_supervisor.features.runs.model import Halt, Run, RunEvent, RunFilter, RunState, WaitingFor
from par_supervisor.features.runs.service import Runs
from par_wire.a2a_parts import EXPORT, INCOMPLETE, to_part

SOURCE = "a2a"
CONTEXT_ID = "context_id"
RESULT, ITEMS = "result", "items"
# A gRPC reply takes many times the memory and time for a data part that it takes for text.
_DATA_IN_ONE_TASK = 512 * 1024
_EVENTS_PER_TURN = 100
STATES = {
    RunState.QUEUED: TaskState.TASK_STATE_SUBMITTED,
    RunState.RUNNING: TaskState.TASK_STATE_WORKING,
    # It waits for its operator. No message from the client would move it on.
    RunState.PAUSED: TaskState.TASK_STATE_WORKING,
    RunState.WAITING: TaskState.TASK_STATE_WORKING,  # Unless it has a question.
    RunState.SUCCEEDED: TaskState.TASK_STATE_COMPLETED,
    RunState.FAILED: TaskState.TASK_STATE_FAILED,
    RunState.INTERRUPTED: TaskState.TASK_STATE_FAILED,
    RunState.CANCELLED: TaskState.TASK_STATE_CANCELED,
    RunState.SKIPPED: TaskState.TASK_STATE_REJECTED,
}

Update = Task | TaskArtifactUpdateEvent | TaskStatusUpdateEvent


def narrowed_to(wanted: RunFilter, state: int) -> RunFilter:
    """To the runs that are tasks in this state."""
    if state == TaskState.TASK_STATE_INPUT_REQUIRED:
        return replace(wanted, states=[RunState.WAITING], has_question=True)
    states = [ours for ours, theirs in STATES.items() if theirs == state]
    return replace(wanted, states=states, has_question=False if states else None)


def question_of(run: Run) -> WaitingFor | None:
    """The question that the task shows: one that its caller may answer, if there is one."""
    asked = [wait for wait in run.waits if wait.by]
    return min(asked, key=lambda wait: wait.by != "caller", default=None)


def bare_task(run: Run) -> Task:
    """Without its artifacts."""
    status = _status(run)
    return Task(id=run.id, context_id=_context(run), status=status, metadata={EXPORT: run.export})


async def whole_task(runs: Runs, run: Run, request: A2ARequest) -> Task:
    task = bare_task(run)
    if not (run.state.ended or run.has_question):
        return task
    artifacts: dict[str, Artifact] = {}
    async with aclosing(updates(runs, run, request, at_once=True)) as replay:
        async for update in replay:
            if isinstance(update, TaskArtifactUpdateEvent):
                if update.append:
                    artifacts[update.artifact.artifact_id].MergeFrom(update.artifact)
                else:
                    artifacts[update.artifact.artifact_id] = update.artifact
    task.artifacts.extend(artifacts.values())
    return task


async def updates(
    runs: Runs, run: Run, request: A2ARequest, *, at_once: bool = False
) -> AsyncGenerator[Update, None]:
    """The task, then its updates from the run's start to its end, a question or a shutdown.

    `at_once` is for one reply that holds them all, and has no use for the handler's events.
    """
    yield bare_task(run)
    last_id, attempt, items, last_item, lost = 0, 0, 0, b"null", False
    export = request.agent.catalogue.declared.get(run.export)
    replays = bool(export and export.durable)
    most_data = _DATA_IN_ONE_TASK if at_once else math.inf
    async with aclosing(_events(runs, run)) as events:
        async for event in events:
            lost, last_id = lost or event.id != last_id + 1, event.id
            if event.kind == "item":
                most_data -= len(event.data)
                part = await request.part(event.data, as_text=most_data <= 0)
                yield _artifact_update(run, ITEMS, part, append=items > 0, incomplete=lost)
                items, last_item = items + 1, event.data
            elif event.kind == "event":
                if not at_once:
                    part = await request.part(event.data)
                    yield _working(run, _message(run, str(event.id), [part]))
            elif (begun := _attempt_begun(event)) > attempt:
                attempt = begun
                if not replays:
                    items, lost = 0, False  # The handler begins anew.
                yield _working(run, None)
    run = runs.get(run.id)
    if run.state is RunState.SUCCEEDED:
        await request.lease.cover(runs.size_of(run.id, "output") + at_once * request.stand_ins.size)
        output = await runs.load(run.id, "output") or b"null"
        # A stream's output is its last item. It differs only where that was too large for an event.
        described = request.agent.catalogue.reported.get(run.export, {})
        streams = items or described.get("streaming")
        if not (streams and _same_json(output, last_item)):
            yield _artifact_update(run, RESULT, await request.part(output))
    yield TaskStatusUpdateEvent(task_id=run.id, context_id=_context(run), status=_status(run))


async def _events(runs: Runs, run: Run) -> AsyncGenerator[RunEvent, None]:
    async with aclosing(runs.follow(run.id, halt=Halt.QUESTION)) as batches:
        async for batch in batches:
            for event in batch:
                yield event
                if event.id % _EVENTS_PER_TURN == 0:
                    await asyncio.sleep(0)  # A replay waits for nothing else.


def _attempt_begun(event: RunEvent) -> int:
    """0 for a move to any other state. Only an event with a pause in it can be large."""
    told = json.loads(event.data) if len(event.data) <= LARGE else {}
    return int(told["attempt"]) if told.get("state") == RunState.RUNNING else 0


def _same_json(one: bytes, other: bytes) -> bool:
    small = max(len(one), len(other)) <= LARGE
    return one == other or (small and json.loads(one) == json.loads(other))


def _context(run: Run) -> str:
    return str(run.metadata[CONTEXT_ID])


def _status(run: Run) -> TaskStatus:
    status = TaskStatus(state=STATES[run.state])
    status.timestamp.FromDatetime(run.finished_at or run.started_at or run.created_at)
    if asked := question_of(run):
        status.state = TaskState.TASK_STATE_INPUT_REQUIRED
        parts = [to_part(asked.question), to_part({"waiting_for": asked.model_dump(mode="json")})]
        status.message.CopyFrom(_message(run, f"question-{asked.id}", parts))
    elif run.error and run.state.ended:
        parts = [to_part(run.error.message), to_part({"error": run.error.model_dump()})]
        status.message.CopyFrom(_message(run, "error", parts))
    return status


def _message(run: Run, suffix: str, parts: list[Part]) -> Message:
    return Message(
        message_id=f"{run.id}-{suffix}",
        task_id=run.id,
        context_id=_context(run),
        role=Role.ROLE_AGENT,
        parts=parts,
    )


def _working(run: Run, message: Message | None) -> TaskStatusUpdateEvent:
    status = TaskStatus(state=TaskState.TASK_STATE_WORKING, message=message)
    return TaskStatusUpdateEvent(task_id=run.id, context_id=_context(run), status=status)


def _artifact_update(
    run: Run, name: str, part: Part, *, append: bool = False, incomplete: bool = False
) -> TaskArtifactUpdateEvent:
    metadata = {INCOMPLETE: True} if incomplete else None
    return TaskArtifactUpdateEvent(
        task_id=run.id,
        context_id=_context(run),
        artifact=Artifact(artifact_id=name, name=name, parts=[part], metadata=metadata),
        append=append,
        last_chunk=name == RESULT,
    )
