"""Says whether a source file is valid, and which names it binds, without running it.

Another Python runs this file as a script, to check code that is written for it. So it imports
only the standard library, and must run on every Python that a worker can.
"""

import ast
import json
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
# With any of these, a module can have names that its text doesn't show.
_DYNAMIC_CALLS = {"globals", "locals", "vars", "exec", "setattr"}
_DYNAMIC_NAMES = {"*", "__getattr__"}


class Outline(NamedTuple):
    names: list[str]
    dynamic: bool = False
    problem: str | None = None
    line: int | None = None


def outline(path: Path) -> Outline:
    try:
        with warnings.catch_warnings(action="ignore"):  # such as for a stray backslash
            tree = ast.parse(path.read_bytes())
            compile(tree, path.name, "exec", dont_inherit=True)  # finds a misplaced `await`
    except SyntaxError as error:
        problem = f"not valid Python: {error.msg}. Fix this line."
        return Outline([], problem=problem, line=error.lineno or 1)
    except (ValueError, RecursionError, MemoryError) as error:
        return Outline([], problem=f"Python can't read it ({error}). Save it as UTF-8 source.")
    names = set(_bound_names(tree))
    dynamic = bool(names & _DYNAMIC_NAMES) or any(map(_binds_dynamically, ast.walk(tree)))
    return Outline(sorted(names), dynamic)


def _bound_names(tree: ast.Module) -> Iterator[str]:
    pending: list[ast.AST] = [tree]
    while pending:
        node = pending.pop()
        if isinstance(node, _SCOPES):
            yield node.name
            continue
        if isinstance(node, ast.alias):
            yield node.asname or node.name.partition(".")[0]
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            yield node.id
        pending.extend(ast.iter_child_nodes(node))


def _binds_dynamically(node: ast.AST) -> bool:
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Name):
        return node.func.id in _DYNAMIC_CALLS
    return isinstance(node, ast.Global)


if __name__ == "__main__":
    print(json.dumps(outline(Path(sys.argv[1]))))
