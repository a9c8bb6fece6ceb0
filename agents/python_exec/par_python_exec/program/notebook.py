"""Runs cells of code in one lasting namespace, as a notebook does."""

import ast
import linecache
import os
import traceback
import types
from collections.abc import Callable
from typing import Any

from par_python_exec.program import figures
from par_python_exec.program.values import preview, to_json

RESULT_BUDGET = 8 * 1024 * 1024
VARIABLE_BUDGET = 16 * 1024
MAX_VARIABLES = 200
MAX_TRACEBACK = 32 * 1024

_CO_COROUTINE = 0x80  # importing inspect for this flag would add a megabyte to the template
_PROGRAM_FOLDER = os.path.dirname(__file__) + os.sep
_NOT_DATA = (types.ModuleType, types.FunctionType, type)


class Notebook:
    def __init__(self, namespace: dict[str, Any]) -> None:
        self.interruptible = False
        self._namespace = namespace
        self._cells = 0
        self._loop: Any = None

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

    def variables(self) -> dict[str, Any]:
        return self._map(
            self._public_items(),
            lambda value: {"type": type(value).__name__, "preview": preview(value)},
        )

    def close(self) -> None:
        if self._loop:
            self._loop.close()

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
        linecache.cache[name] = (len(code), None, [f"{line}\n" for line in code.split("\n")], name)
        tree = compile(code, name, "exec", ast.PyCF_ONLY_AST)
        assert isinstance(tree, ast.Module)
        last = tree.body[-1] if tree.body else None
        if not isinstance(last, ast.Expr):
            return self._run_code(compile(tree, name, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT))
        tree.body.pop()
        body = compile(tree, name, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
        result = compile(ast.Expression(last.value), name, "eval", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
        self._run_code(body)
        return self._run_code(result)

    def _run_code(self, code: types.CodeType) -> object:
        outcome = eval(code, self._namespace)
        if not code.co_flags & _CO_COROUTINE:
            return outcome
        import asyncio  # only now: most sessions never await, and it is large

        if self._loop is None or self._loop.is_closed():
            self._loop = asyncio.SelectorEventLoop()
        task = self._loop.create_task(outcome)
        try:
            return self._loop.run_until_complete(task)
        finally:
            # An interrupted cell must not carry on when a later one awaits.
            if task.cancel():
                self._loop.run_until_complete(asyncio.wait([task]))


def _describe(error: BaseException) -> str:
    """The traceback, from the user's first line on and without this program's frames."""
    report = traceback.TracebackException.from_exception(error)
    frames = [frame for frame in report.stack if not frame.filename.startswith(_PROGRAM_FOLDER)]
    first = next((i for i, frame in enumerate(frames) if frame.filename.startswith("<cell")), 0)
    report.stack[:] = frames[first:]
    text = "".join(report.format()).rstrip()
    if len(text) <= MAX_TRACEBACK:
        return text
    return f"{text[: MAX_TRACEBACK // 2]}\n[...]\n{text[-MAX_TRACEBACK // 2 :]}"
