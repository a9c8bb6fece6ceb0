"""A name that is not defined: a missing import, or a misspelling."""

import builtins
import importlib
import re
import sys
from collections import defaultdict
from collections.abc import Iterator

import libcst as cst
from libcst.metadata import ClassScope, Scope, ScopeProvider

from par_builder.failure import Failure
from par_builder.repair.records import Fix
from par_builder.repair.rules.spelling import near_words
from par_builder.repair.trees import Tree, with_imports

_MESSAGE = re.compile(r"(?:name|local variable) '(\w+)'")
_BUILTINS = [name for name in dir(builtins) if not name.startswith("_")]
_ALIASES = {
    "np": "import numpy as np",
    "pd": "import pandas as pd",
    "plt": "import matplotlib.pyplot as plt",
    "dt": "import datetime as dt",
    "numpy": "import numpy",
    "pandas": "import pandas",
    "yaml": "import yaml",
    "BaseModel": "from pydantic import BaseModel",
    "AgentError": "from par_worker import AgentError",
    "Context": "from par_worker import Context",
}
# Modules that are safe to import and inspect here. If several have a name, the first wins.
_PROVIDERS = (
    *("collections", "typing", "pathlib", "datetime", "math", "itertools", "functools"),
    *("statistics", "dataclasses", "decimal", "fractions", "enum", "copy", "string", "heapq"),
    *("bisect", "random", "operator", "contextlib", "io", "uuid", "hashlib", "time", "csv"),
    *("json", "re", "textwrap", "abc", "zoneinfo"),
)


def undefined_name(tree: Tree, failure: Failure) -> Iterator[Fix]:
    found = _MESSAGE.search(failure.message)
    if not found or failure.error_type not in ("NameError", "UnboundLocalError"):
        return
    name, scopes = found[1], tree.wrapper.resolve(ScopeProvider)
    unknown: dict[str, list[cst.Name]] = defaultdict(list)
    for scope in dict.fromkeys(filter(None, scopes.values())):
        for access in scope.accesses:
            if not access.referents and isinstance(access.node, cst.Name):
                unknown[access.node.value].append(access.node)
    # A typo such as `totl += 1` creates a local variable, so it is not among the unknown names.
    uses = unknown.get(name) or _lone_updates(tree, name, failure.line)
    here = next((use for use in uses if tree.is_on(use, failure.line)), None)
    if here is None or (scope := scopes.get(here)) is None:  # type: ignore[assignment]
        return
    meant = _intended_names(tree, here, scope, failure)
    renames = [_rename(tree, uses, name, other) for other in meant]
    lines = _imports(tree, name, uses)[:1]
    imports = [_import(tree, name, line, unknown) for line in lines]
    # If it is not called, `count` is more likely a typo for `counts` than itertools.count.
    is_own = bool(meant) and meant[0] not in _BUILTINS
    by_name = bool(lines) and lines[0].startswith("from")
    doubtful = is_own and by_name and name.islower() and not _is_called(tree, here)
    yield from [*renames, *imports] if doubtful else [*imports, *renames]


def _lone_updates(tree: Tree, name: str, line: int | None) -> list[cst.Name]:
    same = [each for each in tree.all(cst.Name) if each.value == name]
    return same if all(tree.is_on(each, line) for each in same) else []


def _is_called(tree: Tree, use: cst.Name) -> bool:
    parent = tree.parents[use]
    return isinstance(parent, cst.Call) and parent.func is use


def _imports(tree: Tree, name: str, uses: list[cst.Name]) -> list[str]:
    """The import statements that would define `name` in a way that fits how the code uses it."""
    if name in _ALIASES:
        return [_ALIASES[name]]
    parents = [tree.parents[use] for use in uses]
    attributes = {parent.attr.value for parent in parents if isinstance(parent, cst.Attribute)}
    is_called = any(_is_called(tree, use) for use in uses)
    found = []
    if name in sys.stdlib_module_names and attributes and not is_called:
        module = importlib.import_module(name) if name in _PROVIDERS else None
        if module is None or all(hasattr(module, each) for each in attributes):
            found.append(f"import {name}")
    for provider in _PROVIDERS:
        module = importlib.import_module(provider)
        if name in getattr(module, "__all__", dir(module)) and not name.startswith("_"):
            value = getattr(module, name)
            if all(hasattr(value, each) for each in attributes) and callable(value) >= is_called:
                found.append(f"from {provider} import {name}")
    if not found and name in sys.stdlib_module_names and attributes:
        found.append(f"import {name}")  # One of the attributes is a mistake of its own.
    return found


def _import(tree: Tree, name: str, line: str, unknown: dict[str, list[cst.Name]]) -> Fix:
    """Adds the import, and any other that is clearly missing, as each would cost an attempt."""
    lines = [line]
    for other, uses in sorted(unknown.items()):
        found = _imports(tree, other, uses)
        if other != name and found and (found[0].startswith("import") or other[0].isupper()):
            lines.append(found[0])
    return Fix(
        kind="missing_import",
        root_cause=f"`{name}` is used but never imported.",
        suggested_fix=f"Add {', '.join(f'`{each}`' for each in lines)}.",
        code=with_imports(tree.module, lines).code,
    )


def _intended_names(tree: Tree, use: cst.Name, scope: Scope, failure: Failure) -> list[str]:
    """The names that may be meant, best first. Ties favour set, then unread, then inner names."""
    visible: dict[str, tuple[bool, bool, int]] = {}
    current, depth = scope, 0
    while current is not current.parent:
        if current is scope or not isinstance(current, ClassScope):
            for assignment in current.assignments:
                name = assignment.name.partition(".")[0]
                is_local = current is scope and current is not scope.globals
                unset = is_local and bool(failure.variables) and name not in failure.variables
                is_read = any(each.references for each in current.assignments[assignment.name])
                is_function = isinstance(getattr(assignment, "node", None), cst.FunctionDef)
                visible.setdefault(name, (unset, is_read or is_function, depth))
        current, depth = current.parent, depth + 1
    visible = dict.fromkeys(_BUILTINS, (False, True, depth)) | visible
    near = near_words(use.value, visible)

    def doubt(name: str) -> tuple[object, ...]:
        is_callable = visible[name][2] > 0
        misfit = not is_callable if _is_called(tree, use) else visible[name][2] == depth
        return near[name], visible[name][0], misfit, *visible[name][1:], name

    return sorted(near, key=doubt)


def _rename(tree: Tree, uses: list[cst.Name], name: str, meant: str) -> Fix:
    return Fix(
        kind="misspelt_name",
        root_cause=f"`{name}` is not defined, and is a slip away from `{meant}`.",
        suggested_fix=f"Write `{meant}` for `{name}`.",
        code=tree.with_values(dict.fromkeys(uses, meant)),
    )
