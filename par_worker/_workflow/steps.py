"""Runs a workflow's steps in order, with a checkpoint after each step and each item."""

import asyncio
from dataclasses import dataclass
from typing import Any

from apkg_tools.workflow_format.definition import Step
from par_wire.backoff import backoff
from par_wire.errors import AgentError
from par_worker._workflow.actions import perform
from par_worker._workflow.execution import Execution, Loop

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
        if step.id in results:
            continue
        task = _Task(step)
        with run.attributing_errors(task.position, task.label):
            result = await (_loop(run, step) if step.for_each else _attempt(run, task))
            results[step.id] = None if result is _SKIPPED else result
            run.progress.loop = None
            await run.save()
        if step.action == "set":
            await asyncio.to_thread(run.records.drop_receipt)
        await run.report("step_skipped" if result is _SKIPPED else "step_finished", task.label)
    in_reverse = (results[step.id] for step in reversed(run.workflow.steps))
    return next((result for result in in_reverse if result is not None), None)


async def _loop(run: Execution, step: Step) -> Any:
    loop = run.progress.loop
    if loop is None or loop.step != step.id:
        if step.when and not _filters_items(step) and not await run.evaluate(step.when):
            return _SKIPPED
        loop = run.progress.loop = Loop(step=step.id, items=await _items(run, step))
        await run.save()
    if not _filters_items(step):
        run.check_iterations(len(loop.items) - loop.done)
    for index in range(loop.done, len(loop.items)):
        task = _Task(step, index, loop.items[index])
        with run.attributing_errors(task.position, task.label):
            result = await _attempt(run, task)
            loop.done += 1
            if result is not _SKIPPED:
                loop.results.append(result)
                await run.save()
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
    step = task.step
    if step.action == "set":
        # Was it applied before a crash? Ask ahead of `when`, which the change may have made false.
        changes = await asyncio.to_thread(run.records.already_set, task.position)
        if changes is not None:
            run.progress.iterations += 1
            return changes
    has_condition = task.index is None or _filters_items(step)
    if step.when and has_condition and not await run.evaluate(step.when, task.item):
        return _SKIPPED
    run.check_iterations(1)
    inputs = await run.evaluate(step.inputs, task.item)
    target = f"{step.agent}.{step.export}" if step.agent else ", ".join(step.tools)
    await run.begin(task.label, f"{step.action} {target}".rstrip(), inputs)
    result = await (
        _set(run, task) if step.action == "set" else _perform_with_retries(run, task, inputs)
    )
    run.progress.iterations += 1
    return result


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
