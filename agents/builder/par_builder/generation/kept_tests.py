"""Runs the coder's tests again, after a repair has changed the code that they test."""

from collections.abc import Sequence

from par_builder.files import Project
from par_builder.generation.records import Status
from par_builder.interpreter import execute
from par_worker import Context

_PYTEST = """\
import contextlib, io, pytest
with contextlib.redirect_stdout(io.StringIO()) as printed:
    status = pytest.main(["-q", "--tb=no", "-p", "no:cacheprovider", *given])
[int(status), printed.getvalue().strip().splitlines()[-1]]
"""


async def rerun_tests(
    ctx: Context, project: Project, tests: Sequence[str], dependencies: Sequence[str]
) -> tuple[Status, str]:
    """A failure is only a warning: the model wrote the tests, and they may share its mistake."""
    needs = [*dependencies, "pytest"] if dependencies else []
    reply = await execute(ctx, _PYTEST, project, list(tests), needs)
    status, summary = reply["result"] if reply["success"] else (1, reply["error_type"])
    if status == 0:
        return "passed", ", ".join(tests)
    return "warning", f"{', '.join(tests)}: {summary}. They predate the repair, so update them."
