"""Runs cells of code in one lasting namespace, as a notebook does."""

import builtins
import contextlib
import os
import sys
import traceback
import types
from collections.abc import Callable
from importlib.util import find_spec
from typing import Any

from par_python_exec.program import figures, syntax
from par_python_exec.program.cells import CellRunner, ends_with_semicolon
from par_python_exec.program.display import display
from par_python_exec.program.values import preview, to_json

RESULT_BUDGET = 8 * 1024 * 1024
VARIABLE_BUDGET = 16 * 1024
MAX_VARIABLES = 200
MAX_TRACEBACK = 32 * 1024

_LAST_RESULTS = ("_", "__", "___")
_LARGEST_REMEMBERED = 8 * 1024 * 1024
_PROGRAM_FOLDER = os.path.dirname(__file__) + os.sep
_NO_IPYTHON = "For magics and `!`, add ipython to `dependencies`. Or use `run_command`."
_NOT_DATA = (types.ModuleType, types.FunctionType, type)


class Notebook:
    def __init__(self, namespace: dict[str, Any]) -> None:
        self.interruptible = False
        self._namespace = namespace
        self._cells = 0
        self._runner = CellRunner(namespace)
        self._shell: Any = None
        self._results: list[object] = [None]
        self._builtins: dict[str, Any] = namespace.get("__builtins__", vars(builtins))
        self._builtins["display"] = display

    def run(self, code: str, context: dict[str, Any], assigned: list[str]) -> dict[str, Any]:
        """Runs one cell. Variables in `assigned` are reported even if their object is the same."""
        self._namespace.update(context)
        # Keep ids, not references, which would keep alive what the cell deletes to free memory.
        before = {name: id(value) for name, value in self._namespace.items()}
        reply: dict[str, Any] = {}
        try:
            reply["result"] = self._interruptibly(lambda: self._show(self._evaluate(code)))
        except BaseException as error:
            if not (isinstance(error, SystemExit) and error.code in (0, None)):
                reply = {"error_type": type(error).__name__[:200], "error": _describe(error)}
                assigned = []
            try:
                figures.send_open_figures()  # those that were drawn before the error
            except Exception as failure:
                traceback.print_exception(failure, limit=0, chain=False)
        changed = [
            (name, value)
            for name, value in self._public_items()
            if (before.get(name) != id(value) or name in assigned)
            and not isinstance(value, _NOT_DATA)
        ]
        reply["results"] = self._map(changed, lambda value: to_json(value, VARIABLE_BUDGET))
        return reply

    def run_command(self, command: str, folder: str) -> dict[str, Any]:
        """The result is its exit status. An interrupt reaches it too, as it is in our group."""
        import shutil  # only now: most sessions run no command
        import subprocess

        # `python` and `pytest` must be the session's own.
        path = f"{os.path.dirname(sys.executable)}:{os.environ.get('PATH', os.defpath)}"
        shell = shutil.which("bash") or "/bin/sh"
        try:
            done = subprocess.run(
                [shell, "-c", command], cwd=folder, env=os.environ | {"PATH": path}
            )
        except OSError as error:
            return {"error_type": type(error).__name__, "error": f"Can't run the command: {error}"}
        return {"result": done.returncode if done.returncode >= 0 else 128 - done.returncode}

    def variables(self) -> dict[str, Any]:
        return self._map(
            self._public_items(),
            lambda value: {"type": type(value).__name__, "preview": preview(value)},
        )

    def close(self) -> None:
        self._runner.close()

    def _interruptibly(self, work: Callable[[], Any]) -> Any:
        try:
            self.interruptible = True
            return work()
        finally:
            self.interruptible = False

    def _map(self, items: list[tuple[str, Any]], show: Callable[[Any], Any]) -> dict[str, Any]:
        """Applies `show` to each value. It is interruptible, as a user's repr may never return."""
        try:
            shown = self._interruptibly(lambda: [show(v) for _, v in items[:MAX_VARIABLES]])
        except KeyboardInterrupt:
            return {}
        return {name: value for (name, _), value in zip(items, shown, strict=False)}

    def _show(self, value: object) -> Any:
        figures.send_open_figures(value)
        return to_json(value, RESULT_BUDGET)

    def _public_items(self) -> list[tuple[str, Any]]:
        items = list(self._namespace.items())
        return [item for item in items if isinstance(item[0], str) and item[0][:1] != "_"]

    def _evaluate(self, code: str) -> object:
        self._cells += 1
        name = f"<cell {self._cells}>"
        try:
            tree = self._runner.parse(code, name)
        except SyntaxError as error:
            if not syntax.has_additions(code):
                raise
            if not find_spec("IPython"):
                error.add_note(_NO_IPYTHON)
                raise
            tree = None
        if (word := syntax.bare_magic(code)) and word == code.strip() not in self._namespace:
            tree = None
        mentioned = ("IPython" in code or "get_ipython" in code) and find_spec("IPython")
        if tree is None or self._shell or mentioned:
            from par_python_exec.program.shell import shell_for

            self._shell = shell_for(self._namespace)
            self._builtins["get_ipython"] = self._shell.get_ipython
        if tree is None:
            tree = self._runner.parse(code := self._shell.transform_cell(code), name)
        value = self._runner.run(tree, name)
        if self._shell and self._shell.caught:
            raise self._shell.caught
        if value is None or ends_with_semicolon(code):
            return None
        self._remember(value)
        return value

    def _remember(self, value: object) -> None:
        """Set `_`, `__` and `___`. A variable of the code's own hides the builtin of its name."""
        if self._builtins.get("_") is not self._results[0]:
            return  # `gettext.install` has taken it.
        # Keeping a large value would spend the memory that the next cell needs.
        with contextlib.suppress(Exception):
            if sys.getsizeof(value) > _LARGEST_REMEMBERED:
                value = "The result was too large to keep. Assign it to a variable."
        self._results = [value, *self._results[:2]]
        self._builtins.update(zip(_LAST_RESULTS, self._results, strict=False))


def _describe(error: BaseException) -> str:
    """The traceback, from the user's first line on and without this program's frames."""
    report = traceback.TracebackException.from_exception(error)
    frames = [
        frame
        for frame in report.stack
        if not frame.filename.startswith(_PROGRAM_FOLDER) and "/IPython/" not in frame.filename
    ]
    first = next((i for i, frame in enumerate(frames) if frame.filename.startswith("<cell")), 0)
    report.stack[:] = frames[first:]
    text = "".join(report.format()).rstrip()
    if len(text) <= MAX_TRACEBACK:
        return text
    return f"{text[: MAX_TRACEBACK // 2]}\n[...]\n{text[-MAX_TRACEBACK // 2 :]}"
