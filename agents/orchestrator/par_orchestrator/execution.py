"""Runs the tasks of each plan, every one as soon as those that it needs are done."""

import asyncio
from graphlib import TopologicalSorter
from typing import Any

from par_orchestrator.results import as_text, field_of, files_of, fill, usage_of
from par_orchestrator.schema import Settings, Task
from par_worker import Context
from par_worker.model import Usage
from par_worker.tools import ToolError


class Execution:
    """Each call is a step, so a replay rebuilds all of this without calling any agent."""

    def __init__(self, ctx: Context, settings: Settings, files: dict[str, Any]) -> None:
        self.tasks: list[Task] = []
        self.usage = Usage()
        self.out_of_budget = False
        self._ctx = ctx
        self._settings = settings
        self._files = files
        self._slots = asyncio.Semaphore(settings.max_parallel)

    @property
    def done(self) -> list[Task]:
        return [task for task in self.tasks if task.state == "done"]

    def add(self, plan: list[Task]) -> None:
        """Sorted so that each task comes after those that it needs."""
        by_id = {task.id: task for task in plan}
        order = TopologicalSorter({task.id: task.needs for task in plan}).static_order()
        self.tasks += [by_id[name] for name in order]

    def count_failure(self, code: Any, details: Any) -> None:
        self.usage += usage_of(details)
        self.out_of_budget |= code == "budget_exceeded"

    async def run(self, plan: list[Task]) -> None:
        by_id = {task.id: task for task in plan}
        running: dict[str, asyncio.Task[None]] = {}

        async def run_in_turn(task: Task) -> None:
            for name in task.needs:
                await running[name]
            if task.state == "impossible":
                return
            if missing := [name for name in task.needs if by_id[name].state != "done"]:
                task.error = f"It needs {', '.join(missing)}."
                return
            async with self._slots:
                await self._run(task)
            assert self._ctx.run
            await self._ctx.run.emit({"type": "task", "id": task.id, "state": task.state})

        # Cancelling the run cancels the group, and with it every call under way.
        async with asyncio.TaskGroup() as group:
            for task in plan:
                running[task.id] = group.create_task(run_in_turn(task))

    async def _run(self, task: Task) -> None:
        try:
            task.output = await self._output_of(task)
        except LookupError as error:
            task.error = str(error)
        except ToolError as error:
            self.count_failure(field_of(error.details, "code"), field_of(error.details, "details"))
            task.error = error.message
        else:
            task.error = self._reported_failure(task)
        task.state = "failed" if task.error else "done"

    async def _output_of(self, task: Task) -> Any:
        given = self._input_of(task)
        for old in self.done:  # A new plan may list a finished task again.
            is_same_export = (old.agent, old.export) == (task.agent, task.export)
            if old.plan < task.plan and is_same_export and self._input_of(old) == given:
                return old.output
        name, timeout = f"{task.agent}__{task.export}", self._settings.task_timeout
        output = await self._ctx.tools.call(name, given, timeout=timeout)
        self.usage += usage_of(output)
        return output

    def _input_of(self, task: Task) -> Any:
        """Made only of what the task waits for, so that it is the same in every replay."""
        needed, before = set(task.needs), []
        for other in reversed(self.done):
            if other.plan < task.plan or (other.plan == task.plan and other.id in needed):
                needed.update(other.needs)
                before.append(other)
        before.reverse()
        results = {other.id: other.output for other in before}
        return fill(task.input or {}, {**results, "files": self._files | files_of(before)})

    def _reported_failure(self, task: Task) -> str | None:
        for field, wanted in self._settings.success.get(task.agent or "", {}).items():
            if (found := field_of(task.output, field)) not in (None, wanted):
                said = (field_of(task.output, it) for it in ("question", "model_error", "findings"))
                why = as_text(next(filter(None, said), ""), 1000)
                return f"{task.agent} ended with {field} {found}. {why}".strip()
        return None
