"""Runs a workflow's steps in order, and stores the result of each step and each item."""

import asyncio
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from apkg_tools.parsing.units import parse_duration
from apkg_tools.workflow_format.definition import Step
from par_wire.backoff import backoff
from par_wire.errors import AgentError
from par_wire.messages import Wait
from par_worker._durable.questions import Question, checked_seconds
from par_worker._workflow.actions import perform
from par_worker._workflow.execution import Execution, Loop
from par_worker._workflow.prompts import as_text

FIRST_RETRY_DELAY = 0.5
LONGEST_RETRY_DELAY = 30.0
# Errors that another attempt would only repeat.
_NOT_RETRYABLE = ("budget_exceeded", "bad_path", "expression_failed", "model_not_configured")
_SKIPPED = object()


@dataclass(frozen=True)
class _Task:
    """A step, or one item of its loop."""

    step: Step
    index: int | None = None
    item: Any = None

    @property
    def label(self) -> dict[str, Any]:
        return {"step": self.step.id} | ({} if self.index is None else {"index": self.index})

    @property
    def position(self) -> str:
        return self.step.id if self.index is None else f"{self.step.id}[{self.index}]"


async def run_steps(run: Execution) -> Any:
    """Returns the result of the last step that has one."""
    results = run.progress.results
    for step in run.workflow.steps:
        if step.id not in results:
            task = _Task(step)
            with run.attributing_errors(task.position, task.label):
                results[step.id] = await _step(run, task)
    in_reverse = (results[step.id] for step in reversed(run.workflow.steps))
    return next((result for result in in_reverse if result is not None), None)


async def _step(run: Execution, task: _Task) -> Any:
    step, store, skipped = task.step, run.store, f"{task.step.id} (skipped)"
    if store.has(skipped):
        return None
    is_new = not store.has(f"{step.id} (done)") if step.for_each else _ends_now(run, task)
    result = await (_loop(run, step) if step.for_each else _attempt(run, task))
    if result is _SKIPPED or step.for_each:
        await store.once(skipped if result is _SKIPPED else f"{step.id} (done)", _nothing)
    if step.action == "set" and is_new:
        await asyncio.to_thread(run.records.drop_receipt)
    if is_new:
        await run.report("step_skipped" if result is _SKIPPED else "step_finished", task.label)
    return None if result is _SKIPPED else result


def _ends_now(run: Execution, task: _Task) -> bool:
    """Whether this attempt reports its end. A wait is stored before the attempt that wakes."""
    store = run.store
    return not store.has(task.position) or (task.step.waits and store.is_last(task.position))


async def _nothing() -> None:
    """The work of a step that is stored only to mark how far the run got."""


async def _loop(run: Execution, step: Step) -> Any:
    store, loop, listed = run.store, run.progress.loop, f"{step.id} (items)"
    if loop is None or loop.step != step.id:
        condition = None if store.has(listed) or _filters_items(step) else step.when
        if condition and not await run.evaluate(condition):
            return _SKIPPED
        # The items are stored, so that a resume uses the same ones.
        loop = Loop(step=step.id, items=await store.once(listed, partial(_items, run, step)))
    tasks = [_Task(step, index, item) for index, item in enumerate(loop.items)][loop.done :]
    stored = {task.index for task in tasks if store.has(task.position)}
    # Up to here, an item with no result was left out by its `when`.
    is_done = store.has(f"{step.id} (done)")
    passed = len(loop.items) if is_done else max(filter(None, stored), default=0)
    if not _filters_items(step):
        run.check_iterations(len(tasks))
    for index, task in enumerate(tasks, loop.done):
        if index < passed and index not in stored:
            continue
        is_new = _ends_now(run, task)
        with run.attributing_errors(task.position, task.label):
            if (result := await _attempt(run, task)) is not _SKIPPED:
                loop.results.append(result)
                if is_new:
                    await run.report("item_finished", task.label)
    return loop.results


def _filters_items(step: Step) -> bool:
    return step.when is not None and step.when.uses("item")


async def _items(run: Execution, step: Step) -> list[Any]:
    assert step.for_each is not None
    items = await run.evaluate(step.for_each)
    if items is None:  # A skipped step; or an empty list, from a server that sends no structure.
        return []
    if not isinstance(items, list):
        fix = "For text add `.splitlines()`; for a mapping, name the key that holds the list."
        message = f"`for_each` needs a list, but got {items!r:.100}. {fix}"
        raise AgentError("expression_failed", message, 422)
    return items


async def _attempt(run: Execution, task: _Task) -> Any:
    step, inputs, applied = task.step, {}, None
    if step.action == "set":
        # Was it applied before a crash? Ask ahead of `when`, which the change may have made false.
        applied = await asyncio.to_thread(run.records.already_set, task.position)
    if applied is None and not run.store.has(task.position):
        has_condition = task.index is None or _filters_items(step)
        if step.when and has_condition and not await run.evaluate(step.when, task.item):
            return _SKIPPED
        run.check_iterations(1)
        inputs = await run.evaluate(step.inputs, task.item)
        target = f"{step.agent}.{step.export}" if step.agent else ", ".join(step.tools)
        await run.begin(task.label, f"{step.action} {target}".rstrip(), inputs)

    async def work() -> Any:
        if step.action == "set":
            return await _set(run, task) if applied is None else applied
        return await _perform_with_retries(run, task, inputs)

    # An instruction is a prompt, and prompts are not stored.
    shown = {name: value for name, value in inputs.items() if not step.asks_model}
    result = await (
        _wait(run, task, inputs) if step.waits else run.store.once(task.position, work, shown)
    )
    run.progress.iterations += 1
    return result


async def _wait(run: Execution, task: _Task, inputs: dict[str, Any]) -> Any:
    """`inputs` is empty in a replay, where the stored outcome is all that counts."""
    step, wait = task.step, Wait("", task.position, "", task.step.timeout)
    try:
        if step.action == "sleep":
            seconds = parse_duration(as_text(inputs.get("sleep", 0)))
            wait = replace(wait, seconds=checked_seconds(seconds))
        else:
            text = as_text(inputs.get("ask", ""))
            schema = Question(text, step.schema, step.by).schema
            wait = replace(wait, by=step.by, question=text, schema=schema)
    except ValueError as error:
        raise AgentError("expression_failed", str(error), 422) from None
    try:
        return await run.store.wait(wait)
    except TimeoutError as error:
        raise AgentError("timeout", "nobody answered in time. Resume to ask again.", 504) from error


async def _set(run: Execution, task: _Task) -> Any:
    while True:  # Repeats only if a Python export changed one of these values meanwhile.
        seen = await asyncio.to_thread(run.records.values)
        changes = (await run.evaluate(task.step.inputs, task.item, seen))["set"]
        if await asyncio.to_thread(run.records.set_values, changes, seen, task.position):
            return changes


async def _perform_with_retries(run: Execution, task: _Task, inputs: dict[str, Any]) -> Any:
    for retry in range(task.step.retries):
        try:
            return await perform(run.ctx, run.workflow, task.step, inputs)
        except AgentError as error:
            if error.code in _NOT_RETRYABLE:
                raise
            await run.report("step_retrying", task.label | {"error": run.summarise(error)})
        await asyncio.sleep(backoff(FIRST_RETRY_DELAY, retry, LONGEST_RETRY_DELAY))
    return await perform(run.ctx, run.workflow, task.step, inputs)
