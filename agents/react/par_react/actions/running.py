"""Tools that run code, and note what that shows about the project."""

import re
from collections.abc import Awaitable, Callable

from par_react.actions.base import BuiltIn, Output, ToolContext
from par_react.errors import ActionFailed
from par_react.project import Project
from par_react.replies import one_line
from par_react.sandbox import Execution, Sandbox
from par_worker import CallError
from par_worker.steps import in_step

MISSING_MODULE = re.compile(r"No module named '?(\w+)")

Executor = Callable[[str], Awaitable[Execution]]


class RunCommand(BuiltIn):
    """Run a shell command, such as pytest -q, in a new sandbox with the current files and their
    dependencies. It has no network, and what it writes is discarded."""

    name = "run_command"
    command: str

    async def perform(self, context: ToolContext) -> Output:
        return await _perform(context, self.name, _sandbox(context).run_command, self.command)


class RunPython(BuiltIn):
    """Run Python in a new sandbox with the current files."""

    name = "run_python"
    code: str

    async def perform(self, context: ToolContext) -> Output:
        return await _perform(context, self.name, _sandbox(context).run_code, self.code)


RUNNING: list[type[BuiltIn]] = [RunCommand, RunPython]


def _sandbox(context: ToolContext) -> Sandbox:
    run = context.run
    return Sandbox(run.ctx, context.project, run.settings.python_timeout, run.is_durable)


async def _perform(context: ToolContext, name: str, execute: Executor, code: str) -> Output:
    run, project = context.run, context.project
    try:
        ran = await in_step(run.ctx, name, execute, code)
    except CallError as error:
        run.evidence.not_run.append(f"Code and tests were not run: {error}")
        raise ActionFailed(f"NOT RUN, so report it as not run: {error}") from None

    run.evidence.note_run(code, ran, project)
    lines = [ran["text"]]
    if cause := ran["install_error"]:
        problem = "The project could not be installed, so code ran with the sandbox's own libraries"
        run.evidence.not_run.append(f"{problem}: {one_line(cause, 400)}")
        lines.insert(0, f"{problem}: {one_line(cause, 800)}")
    if changed := ", ".join(ran["changed"][:5]):
        lines.append(f"Its changes to {changed} were discarded.")
    if missing := ", ".join(_missing_dependencies(ran["text"], project)):
        run.evidence.not_run.append(
            f"At step {run.turns}, code or tests were not run: the sandbox lacks {missing}."
        )
        lines.append(
            f"NOT RUN: whatever needs {missing}, which the sandbox lacks. It installs only what "
            "requirements.txt or pyproject.toml declares. Those tests neither passed nor failed."
        )
    return Output("\n".join(lines), ok=ran["success"] and not missing)


def _missing_dependencies(output: str, project: Project) -> list[str]:
    """The modules that failed to import, except the project's own, which are just bugs."""
    paths = [*project.original, *project.written]
    own = {part.removesuffix(".py") for p in paths if p.endswith(".py") for part in p.split("/")}
    return sorted(set(MISSING_MODULE.findall(output)) - own)
