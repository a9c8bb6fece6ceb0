"""Finds a plan's faults. Each is worded for the model that has to mend it."""

from collections import Counter
from collections.abc import Iterator, Mapping
from graphlib import CycleError, TopologicalSorter

from par_planner.inputs import misfits
from par_planner.references import references_in, schema_at
from par_planner.schema import Export, Settings, Task


class Network:
    """A hierarchy of tasks. `results` names the values that exist before it starts."""

    def __init__(
        self, tasks: list[Task], exports: list[Export], results: Mapping[str, str]
    ) -> None:
        self._tasks = tasks
        self._by_id = {task.id: task for task in tasks}
        self._parents = {task.parent for task in tasks}
        self._exports: dict[tuple[str | None, str | None], Export] = {
            (each.agent, each.export): each for each in exports
        }
        self._results = results

    def faults(self, settings: Settings) -> list[str]:
        if len(self._tasks) > settings.max_tasks:
            return [f"The plan has over {settings.max_tasks} tasks. Use fewer."]
        # The other checks walk the tree, so it has to be sound first.
        if faults := list(self._tree_faults(settings.max_depth)):
            return faults
        faults = [f"{task.id}: {fault}." for task in self._tasks for fault in self._faults_of(task)]
        try:
            TopologicalSorter({task.id: task.needs for task in self.linked()}).prepare()
        except CycleError as error:
            faults.append(f"These tasks wait for each other: {' -> '.join(error.args[1])}.")
        return faults

    def linked(self) -> list[Task]:
        """The tasks, where each leaf's `needs` lists every leaf that it directly waits for."""
        leaves = [task for task in self._tasks if task.id not in self._parents]
        above = {leaf.id: {each.id for each in self._lineage(leaf)} for leaf in leaves}

        def needs_of(leaf: Task) -> list[str]:
            named = {name for each in self._lineage(leaf) for name in each.needs}
            named |= {found[1] for found in references_in(leaf.input)}
            return [other.id for other in leaves if above[other.id] & named]

        return [
            task.model_copy(update={"needs": needs_of(task) if task.id in above else []})
            for task in self._tasks
        ]

    def _lineage(self, task: Task) -> list[Task]:
        """The task and its ancestors. A loop of parents is cut off beyond any depth allowed."""
        line = [task]
        while (parent := self._by_id.get(line[-1].parent or "")) and len(line) <= 100:
            line.append(parent)
        return line

    def _tree_faults(self, max_depth: int) -> Iterator[str]:
        for name, count in Counter([*self._results, *(task.id for task in self._tasks)]).items():
            if count > 1:
                yield f"{name}: another task or an earlier result has this id. Use a new one."
        for task in self._tasks:
            if task.parent and task.parent not in self._by_id:
                yield f"{task.id}: its parent {task.parent!r} is no task. Use null at the top."
            elif len(self._lineage(task)) > max_depth:
                yield f"{task.id}: it is over {max_depth} levels deep, or its own ancestor."

    def _faults_of(self, task: Task) -> Iterator[str]:
        for name in task.needs:
            if name not in self._by_id and name not in self._results:
                yield f"it needs {name!r}, which is no task"
        is_call = bool(task.agent or task.export)
        kinds = is_call + (task.id in self._parents) + bool(task.impossible)
        if kinds == 0:
            yield "refine it: give it subtasks, a method, or an agent and an export"
        elif kinds > 1:
            yield "it must be only one of these: a call, a parent of subtasks, or impossible"
        elif is_call:
            yield from self._call_faults(task)

    def _call_faults(self, task: Task) -> Iterator[str]:
        if (export := self._exports.get((task.agent, task.export))) is None:
            known = ", ".join(f"{agent}.{name}" for agent, name in self._exports) or "none"
            yield f"{task.agent}.{task.export} is not an export that you may call. Those: {known}"
            return
        referred = {}
        for found in references_in(task.input):
            if found[1] in self._results:
                continue
            if not ((source := self._by_id.get(found[1])) and source.agent):
                yield f"{found[0]} refers to no call. If it is plain text, put spaces in the braces"
            elif called := self._exports.get((source.agent, source.export)):
                try:
                    referred[found[0]] = schema_at(called.output_schema, found[2])
                except LookupError as error:
                    yield f"{found[0]} does not resolve: {error}"
        yield from misfits(task.input or {}, export.input_schema, referred)
