"""Runs a project's tests in a python-exec session of their own."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from pydantic import BaseModel, ValidationError

from par_coder.checks.tree import import_roots
from par_worker import Context
from par_worker.files import Binary
from par_worker.python_exec import Session

_PROGRAM = Path(__file__).with_name("pytest_program.py").read_text(encoding="utf-8")


class SuiteRun(BaseModel):
    """`status` is pytest's exit status, or None if it did not get that far."""

    status: int | None
    output: str
    outcomes: dict[str, str] = {}
    details: dict[str, str] = {}
    imported: list[str] = []


async def run_in_session(
    ctx: Context,
    texts: Mapping[str, str],
    binaries: Mapping[str, str],
    tests: Sequence[str],
    timeout: float,
) -> SuiteRun:
    """Runs the given test files. Raises CallError if python-exec cannot be used."""
    project: dict[str, str | Binary] = {n: Binary(base64=data) for n, data in binaries.items()}
    files = {f"project/{name}": content for name, content in {**project, **texts}.items()}
    code = f"{_PROGRAM}\nrun_tests('project', {list(tests)!r}, {import_roots(texts)!r})"
    async with Session(ctx) as session:
        reply = await session.execute(code, files=files, timeout=timeout)
    if not reply["success"]:
        return SuiteRun(status=None, output=f"{reply['error_type']}: {reply['error']}"[-900:])
    try:
        return SuiteRun.model_validate(reply["result"])
    except ValidationError:
        return SuiteRun(status=None, output="its report was too large to read")
