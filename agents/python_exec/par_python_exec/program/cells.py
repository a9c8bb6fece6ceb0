"""Compiles and runs one cell, which may await."""

import __future__

import ast
import contextlib
import io
import linecache
import tokenize
import types
import warnings
from typing import Any

_CO_COROUTINE = 0x80  # importing inspect for this flag would add a megabyte to the template
_NOT_CODE = (tokenize.COMMENT, tokenize.NL, tokenize.NEWLINE, tokenize.DEDENT, tokenize.ENDMARKER)


class CellRunner:
    def __init__(self, namespace: dict[str, Any]) -> None:
        self._namespace = namespace
        self._flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
        self._loop: Any = None

    def parse(self, code: str, name: str) -> ast.Module:
        linecache.cache[name] = (len(code), None, [f"{line}\n" for line in code.split("\n")], name)
        tree = compile(code, name, "exec", ast.PyCF_ONLY_AST)
        assert isinstance(tree, ast.Module)
        return tree

    def run(self, tree: ast.Module, name: str) -> object:
        """The value of its last statement, if that is an expression."""
        last = tree.body.pop() if tree.body and isinstance(tree.body[-1], ast.Expr) else None
        parts = []
        if tree.body or last is None:
            parts.append(compile(tree, name, "exec", self._flags))
            self._flags |= parts[0].co_flags & __future__.annotations.compiler_flag
        if isinstance(last, ast.Expr):
            parts.append(compile(ast.Expression(last.value), name, "eval", self._flags))
        if any(part.co_flags & _CO_COROUTINE for part in parts):
            return self._run_in_loop(parts)
        return [eval(part, self._namespace) for part in parts][-1]

    def close(self) -> None:
        if self._loop:
            self._loop.close()

    def _run_in_loop(self, parts: list[types.CodeType]) -> object:
        """All of the cell runs in the loop, so the lines before an `await` can start tasks."""
        import asyncio  # only now: most sessions never await, and it is large

        async def run() -> object:
            for part in parts:
                outcome = eval(part, self._namespace)
                if part.co_flags & _CO_COROUTINE:
                    outcome = await outcome
            return outcome

        # The current loop comes first, as an earlier cell may have made futures on it.
        with contextlib.suppress(RuntimeError), warnings.catch_warnings(action="ignore"):
            self._loop = self._loop or asyncio.get_event_loop()
        if self._loop is None or self._loop.is_closed():
            self._loop = asyncio.SelectorEventLoop()
        task = self._loop.create_task(run())
        asyncio.set_event_loop(self._loop)
        try:
            return self._loop.run_until_complete(task)
        finally:
            # An interrupted cell must not carry on when a later one awaits.
            if task.cancel():
                self._loop.run_until_complete(asyncio.wait([task]))


def ends_with_semicolon(code: str) -> bool:
    if ";" not in code:
        return False
    with contextlib.suppress(SyntaxError, tokenize.TokenError):
        tokens = tokenize.generate_tokens(io.StringIO(code).readline)
        return [token.string for token in tokens if token.type not in _NOT_CODE][-1:] == [";"]
    return False
