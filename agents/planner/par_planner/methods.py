"""Refines compound tasks by the operator's methods, with no model."""

from typing import Any

from par_planner.references import REFERENCE, as_text, map_strings
from par_planner.schema import Method, Settings, Task


def matching_task(goal: str, settings: Settings) -> Task | None:
    """The goal as a task for the first method whose `match` fits all of it."""
    for name, method in settings.methods.items():
        if method.match and (found := method.match.fullmatch(goal.strip())):
            return Task(id="goal", goal=goal, method=name, input=found.groupdict(""))
    return None


def refine(draft: list[Task], settings: Settings) -> tuple[list[Task], list[str]]:
    """The tasks with every method's subtasks added, and the faults in their use of methods."""
    tasks, faults = list(draft), []
    refined = {task.parent for task in draft}
    # Subtasks are appended, so they are refined in turn. The size limit ends a recursive method.
    for task in tasks:
        if not task.method or task.id in refined or len(tasks) > settings.max_tasks:
            continue
        if (method := settings.methods.get(task.method)) is None:
            known = ", ".join(settings.methods) or "none"
            faults.append(f"{task.id}: there is no method {task.method!r}. The methods: {known}.")
        elif missing := [name for name in method.parameters if name not in (task.input or {})]:
            faults.append(f"{task.id}: the method needs {', '.join(missing)} in `input`.")
        else:
            tasks += _subtasks(task, method)
    return tasks, faults


def _subtasks(task: Task, method: Method) -> list[Task]:
    # A method may be used twice in a plan, so its ids get their parent's as a prefix.
    ids = {each.id: f"{task.id}-{each.id}" for each in method.tasks}
    arguments = {"goal": task.goal, **(task.input or {})}

    def value_of(name: str, path: str) -> Any:
        if name in arguments and name not in ids and not path:
            return arguments[name]
        return "{{" + ids.get(name, name) + path + "}}"

    def fill(text: str) -> Any:
        if whole := REFERENCE.fullmatch(text):
            return value_of(*whole.groups())
        return REFERENCE.sub(lambda found: as_text(value_of(*found.groups())), text)

    return [
        each.model_copy(
            update={
                "id": ids[each.id],
                "parent": ids.get(each.parent or "", task.id),
                "goal": as_text(fill(each.goal)),
                "input": map_strings(each.input, fill),
                "needs": [ids.get(name, name) for name in each.needs],
            }
        )
        for each in method.tasks
    ]
