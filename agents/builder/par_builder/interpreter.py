"""Runs code in python-exec, each time in a new session. The builder itself never runs any."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from par_builder.checks import imported_modules
from par_builder.examples import Example, wrong_result
from par_builder.failure import LONGEST_TRACE, Failure, failed_check, own_frames
from par_builder.files import Project, text_of
from par_builder.settings import settings_of
from par_worker import CallError, Context
from par_worker.python_exec import Session
from par_worker.steps import in_step

_PROBE = Path(__file__).with_name("probe.py").read_text(encoding="utf-8")


class Outcome(BaseModel):
    results: list[Any] = []
    failure: Failure | None = None


@dataclass(frozen=True)
class Target:
    """A plain function, and what to try it on."""

    file: str
    function: str
    examples: Sequence[Example]
    tests: str = ""
    dependencies: Sequence[str] = ()


async def run_function(ctx: Context, project: Project, target: Target) -> Outcome:
    module = target.file.removeprefix("src/").removesuffix(".py").replace("/", ".")
    # Repeat the file's imports in dead code: python-exec picks its tier and policy from them.
    modules = imported_modules(text_of(project, target.file))
    imports = "".join(f"\n    import {name}" for name in modules)
    code = f"if False:\n    pass{imports}\nimport _par_probe\n_par_probe.Probe().run(*given)"
    given = [module, target.function, [each.input for each in target.examples], target.tests]
    files = {**project, "_par_probe.py": _PROBE}
    reply = await execute(ctx, code, files, given, target.dependencies)
    if not reply["success"]:
        kind, trace = reply["error_type"], reply["trace"]
        message = trace.strip().rpartition("\n")[2].removeprefix(f"{kind}: ")
        frames = own_frames(trace, project)
        failure = Failure(error_type=kind, message=message, trace=trace, frames=frames)
        return Outcome(failure=failure)
    try:
        outcome = Outcome.model_validate(reply["result"])
    except ValidationError:
        message = "The result is too large to return from python-exec."
        return Outcome(failure=Failure(error_type="ResultTooLarge", message=message))
    if outcome.failure is None:
        outcome.failure = wrong_result(target.examples, outcome.results)
    elif outcome.failure.stage == "tests":
        outcome.failure.passed += len(target.examples)
        outcome.failure = wrong_result(target.examples, outcome.results) or outcome.failure
    return outcome


async def check_imports(ctx: Context, project: Project, target: Target) -> Failure | None:
    """Checks that every import is installed, even one that the samples never reach."""
    imported = imported_modules(text_of(project, target.file))
    if not (outside := sorted(set(imported) - sys.stdlib_module_names)):
        return None
    code = "from importlib.util import find_spec\n[m for m in given if not find_spec(m)]"
    if missing := (await execute(ctx, code, {}, outside, target.dependencies))["result"]:
        return failed_check("ModuleNotFoundError", f"No module named {missing[0]!r}", target.file)
    return None


async def install_problem(ctx: Context, dependencies: Sequence[str]) -> str | None:
    """Why python-exec can't install these; None if it can."""
    try:
        await execute(ctx, "pass", {}, None, dependencies)
    except CallError as error:
        if error.code not in ("install_failed", "install_unavailable"):
            raise
        return error.message
    return None


async def execute(
    ctx: Context, code: str, files: Project, given: Any, dependencies: Sequence[str] = ()
) -> Mapping[str, Any]:
    """One whole session, as one step. It keeps none of the output and files, which may be large."""

    async def run(code: str, files: Project, given: Any) -> dict[str, Any]:
        context, timeout = {"given": given}, settings_of(ctx).run_timeout
        async with Session(ctx, dependencies=list(dependencies)) as session:
            reply = await session.execute(code, files=files, context=context, timeout=timeout)
        kept = {key: reply.get(key) for key in ("success", "error_type", "result")}
        return kept | {"trace": (reply.get("error") or "")[-LONGEST_TRACE:]}

    return await in_step(ctx, "run code", run, code, files, given)
