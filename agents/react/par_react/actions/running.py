"""Runs code in a fresh python-exec session, and notes what that shows about the tests."""

import re
from functools import partial
from typing import Any

from par_react.actions.base import BuiltIn, Output, ToolContext
from par_react.errors import ActionFailed
from par_react.evidence import other_files
from par_react.project import Project
from par_worker import CallError
from par_worker.python_exec import Session
from par_worker.steps import in_step

FILES_PER_CALL = 5000
LONGEST_STORED = 300_000  # characters, which fit in a step even if JSON takes 12 bytes for each
IMPORT_FROM_SRC = "import os, sys; sys.path.insert(1, os.path.abspath('src')); del os, sys"

MISSING_MODULE = re.compile(r"No module named '(\w+)")


class RunPython(BuiltIn):
    """Run Python in a new sandbox whose folder holds the current files. It has no network, and
    files it writes are discarded. To run the tests: import pytest; pytest.main(["-q"])"""

    name = "run_python"
    code: str

    async def perform(self, context: ToolContext) -> Output:
        evidence, turn = context.run.evidence, context.run.turns
        try:
            ran = await in_step(context.run.ctx, self.name, partial(_execute, context), self.code)
        except CallError as error:
            evidence.not_run.append(f"Code and tests were not run: {error}")
            raise ActionFailed(f"NOT RUN, so report it as not run: {error}") from None

        text = ran["text"]
        evidence.note_run(self.code, ran, text, context.project)
        if missing := ", ".join(_missing_dependencies(text, context.project)):
            evidence.not_run.append(
                f"At step {turn}, code or tests were not run: the sandbox lacks {missing}."
            )
            text += (
                f"\nNOT RUN: whatever needs {missing}, which the sandbox lacks and you can't "
                "install. Report those tests as not run, neither passed nor failed."
            )
        return Output(text, ok=bool(ran["success"]) and not missing)


async def _execute(context: ToolContext, code: str) -> dict[str, Any]:
    """One whole session. Gives only what is needed of the reply, whose files may be large."""
    files = list(context.project.files().items())
    setup = IMPORT_FROM_SRC if context.project.files("src") else "pass"
    async with Session(context.run.ctx) as session:
        # The setup runs in calls of its own, so that tracebacks keep the model's line numbers.
        for start in range(0, len(files), FILES_PER_CALL):
            await session.execute(setup, files=dict(files[start : start + FILES_PER_CALL]))
        ran = await session.execute(code, timeout=context.run.settings.python_timeout)
    parts = [ran.get("stdout"), ran.get("stderr"), ran.get("error")]
    if ran.get("result") is not None:
        parts.append(f"Result: {ran['result']}")
    text = "\n".join(part.rstrip() for part in parts if part) or "It ran, with no output."
    if context.run.is_durable and (extra := len(text) - LONGEST_STORED) > 0:
        half = LONGEST_STORED // 2
        text = f"{text[:half]}\n[{extra} characters were not kept]\n{text[-half:]}"
    return {
        "text": text,
        "success": ran["success"],
        "error_type": ran.get("error_type"),
        "other_files": other_files(ran, context.project),
    }


def _missing_dependencies(output: str, project: Project) -> list[str]:
    """The modules that failed to import, except the project's own, which are just bugs."""
    paths = [*project.original, *project.written]
    own = {part.removesuffix(".py") for p in paths if p.endswith(".py") for part in p.split("/")}
    return sorted(set(MISSING_MODULE.findall(output)) - own)
