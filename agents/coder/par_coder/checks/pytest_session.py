"""Runs a project's tests in a python-exec session of their own."""

import uuid
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from par_coder.checks.tree import import_roots
from par_worker import CallError, Context

_PROGRAM = Path(__file__).with_name("pytest_program.py").read_text(encoding="utf-8")
_CLOSE_SECONDS = 1.0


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
    """Raises CallError if python-exec cannot be used."""
    files: dict[str, object] = {f"project/{n}": {"base64": data} for n, data in binaries.items()}
    files |= {f"project/{name}": text for name, text in texts.items()}
    session = {"session_id": f"coder-{uuid.uuid4().hex}"}
    code = f"{_PROGRAM}\nrun_tests('project', {list(tests)!r}, {import_roots(texts)!r})"
    try:
        reply = await ctx.call(
            "python-exec", "execute", {**session, "code": code, "files": files, "timeout": timeout}
        )
    finally:
        with suppress(CallError):  # python-exec expires what we fail to close.
            await ctx.call("python-exec", "close_session", session, timeout=_CLOSE_SECONDS)
    return _read_reply(reply)


def _read_reply(reply: Mapping[str, Any]) -> SuiteRun:
    if not reply["success"]:
        return SuiteRun(status=None, output=f"{reply['error_type']}: {reply['error']}"[-900:])
    try:
        return SuiteRun.model_validate(reply["result"])
    except ValidationError:
        return SuiteRun(status=None, output="its report was too large to read")
