"""A workflow's reads and writes, which stay inside the workspace."""

import contextlib
import os
from pathlib import Path
from typing import Any

from apkg_tools.workflow_format.files import problem_with_path
from apkg_tools.workflow_format.language import to_json
from par_wire.disk import write_atomically
from par_wire.errors import AgentError

LARGEST_READ = 4 * 2**20
# The engine's own files. No step can reach a name that starts with a dot.
OWN_FOLDER = ".workflow"


def own_file(workspace: Path, name: str) -> Path:
    (workspace / OWN_FOLDER).mkdir(exist_ok=True)
    return workspace / OWN_FOLDER / name


def read_file(workspace: Path, name: Any) -> str:
    path = _resolve_in_workspace(workspace, name, writing=False)
    try:
        if not path.is_file():
            fix = "Write it in an earlier step, or correct the path."
            raise AgentError("file_not_found", f"the workspace has no file {name!r}. {fix}", 422)
        with path.open("rb") as file:
            data = file.read(LARGEST_READ + 1)
    except OSError as error:
        raise _failed(name, "read", error) from None
    if len(data) > LARGEST_READ:
        message = f"{name!r} is over the limit of {LARGEST_READ // 2**20} MB. Split it."
        raise AgentError("too_large", message, 422)
    with contextlib.suppress(UnicodeDecodeError):
        return data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
    raise AgentError("file_not_text", f"{name!r} is not UTF-8 text. Save it as UTF-8.", 422)


def write_file(workspace: Path, name: Any, content: Any) -> str:
    """Text is written as it is, and any other value as JSON. Returns the path."""
    path = _resolve_in_workspace(workspace, name, writing=True)
    text = content if isinstance(content, str) else to_json(content, indent=2) + "\n"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, text.encode(errors="replace"))
    except OSError as error:
        raise _failed(name, "written", error) from None
    return os.path.relpath(path, workspace.resolve())


def _resolve_in_workspace(workspace: Path, name: Any, writing: bool) -> Path:
    if not isinstance(name, str) or not name.isprintable() or len(name) > 1024:
        raise AgentError("bad_path", f"{name!r:.100} is not a path. Give one line of text.", 422)
    typed = name.replace("\\", "/")
    root = workspace.resolve()
    path = Path(os.path.realpath(root / typed))
    # Both as typed and with links followed, since a link in the workspace may lead out of it.
    for relative in (os.path.normpath(typed), os.path.relpath(path, root)):
        if problem := problem_with_path(relative, writing):
            raise AgentError("bad_path", problem.replace(repr(relative), repr(name)), 422)
    return path


def _failed(name: str, verb: str, error: OSError) -> AgentError:
    message = f"{name!r} can't be {verb}: {error.strerror}. Check the path, and the disk's room."
    return AgentError("file_failed", message, 500)
