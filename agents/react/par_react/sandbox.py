"""Runs code or a command on the project's files, in a python-exec session of its own."""

import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, TypedDict

from par_react.project import Content, Project
from par_worker import CallError, Context
from par_worker.python_exec import Session

FILES_PER_CALL = 5000
LONGEST_STORED = 300_000  # characters, which fit in a step even if JSON takes 12 bytes for each
DECLARATION = re.compile(r"pyproject\.toml|setup\.(py|cfg)|requirements.*\.txt")
IMPORT_ROOTS = ("src", "lib")
COLOUR = re.compile(r"\x1b\[[\d;]*m")  # Some projects force it on, and it would hide their summary.

# Python leaves a .pyc file beside each module that it imports, in any process. The session is new,
# so those files tell which of the project's modules ran.
PREPARE = """\
import os, pathlib, sys
_folder = pathlib.Path.cwd()
_times = {{each: each.stat().st_mtime_ns for each in _folder.rglob("*") if each.is_file()}}
sys.path[1:1] = [os.path.abspath(root) for root in {roots}]
sys.dont_write_bytecode = False
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
del os, pathlib, sys"""
PREPARE_SHELL = (
    'unset PYTHONDONTWRITEBYTECODE; export PYTHONPATH="{path}${{PYTHONPATH:+:$PYTHONPATH}}"; '
)
# python-exec's reply lists neither a deleted file nor one that was changed and then put back.
INSPECT = """\
{
    "bytecode": [str(each.relative_to(_folder)) for each in _folder.rglob("__pycache__/*.pyc")],
    "touched": [
        str(each.relative_to(_folder))
        for each, time in _times.items()
        if not each.exists() or (each.suffix == ".py" and each.stat().st_mtime_ns != time)
    ],
}"""

Reply = dict[str, Any]
Work = Callable[[Session], Awaitable[Reply]]


class Execution(TypedDict):
    """What is kept of python-exec's reply, whose files may be large. A durable run stores it."""

    text: str
    success: bool
    error_type: str | None
    changed: list[str]  # Python files, and text files of the project, that it wrote or deleted
    imported: list[str]  # the project's modules that ran
    install_error: str | None


@dataclass(frozen=True)
class Sandbox:
    ctx: Context
    project: Project
    timeout: float
    is_durable: bool

    async def run_code(self, code: str) -> Execution:
        return await self._execute(lambda session: session.execute(code, timeout=self.timeout))

    async def run_command(self, command: str) -> Execution:
        path = ":".join(["$PWD", *(f"$PWD/{root}" for root in _import_roots(self.project))])
        line = PREPARE_SHELL.format(path=path) + command
        return await self._execute(lambda session: session.run(line, timeout=self.timeout))

    async def _execute(self, work: Work) -> Execution:
        files = {p: each for p, each in self.project.files().items() if "__pycache__/" not in p}
        items = list(files.items())
        async with Session(self.ctx) as session:
            for start in range(0, len(items), FILES_PER_CALL):
                await session.execute("pass", files=dict(items[start : start + FILES_PER_CALL]))
            is_declared = any(map(DECLARATION.fullmatch, files))
            install_error = await _install(session) if is_declared else None
            # A call of its own, so that tracebacks keep the model's line numbers.
            await session.execute(PREPARE.format(roots=_import_roots(self.project)))
            reply = await work(session)
            listed = await session.execute(INSPECT) if reply["success"] and files else {}
        seen = listed["result"] if isinstance(listed.get("result"), dict) else {}
        modules = map(_source_of, seen.get("bytecode", []))
        touched = files.keys() & seen.get("touched", [])
        return Execution(
            text=_text_of(reply, is_stored=self.is_durable),
            success=reply["success"],
            error_type=reply.get("error_type"),
            changed=sorted({*_changed(reply.get("files", {}), files), *touched}),
            imported=sorted(files.keys() & modules),
            install_error=install_error,
        )


async def _install(session: Session) -> str | None:
    """Gives the session the project's environment, or else says why it keeps python-exec's."""
    try:
        await session.execute("pass", project=True)
    except CallError as error:
        if error.code not in ("install_failed", "install_unavailable"):
            raise
        return error.message
    return None


def _import_roots(project: Project) -> list[str]:
    """A folder with an `__init__.py` is a package, and so is imported from the project's root."""
    files = project.files()
    return [r for r in IMPORT_ROOTS if project.files(r) and f"{r}/__init__.py" not in files]


def _source_of(bytecode: str) -> str:
    folder, _, name = bytecode.rpartition("__pycache__/")
    return f"{folder}{name.partition('.')[0]}.py"


def _changed(written: dict[str, Any], files: dict[str, Content]) -> list[str]:
    return [
        path
        for path, content in written.items()
        if (path.endswith(".py") or isinstance(files.get(path), str)) and content != files.get(path)
    ]


def _text_of(reply: Reply, *, is_stored: bool) -> str:
    parts = [reply.get("stdout"), reply.get("stderr"), reply.get("error")]
    if reply.get("result") is not None:
        parts.append(f"Result: {reply['result']}")
    if reply.get("exit_code"):
        parts.append(f"Exit code: {reply['exit_code']}")
    text = "\n".join(part.rstrip() for part in parts if part) or "It ran, with no output."
    text = COLOUR.sub("", text)
    if is_stored and (extra := len(text) - LONGEST_STORED) > 0:
        half = LONGEST_STORED // 2
        return f"{text[:half]}\n[{extra} characters were not kept]\n{text[-half:]}"
    return text
