"""Checks on Python source that run none of it."""

import ast
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence

from par_builder.failure import Failure, failed_check


def parse(source: str) -> ast.Module:
    """Parses and compiles, so even a misplaced `await` raises SyntaxError."""
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(source.removeprefix("\ufeff"))
            compile(tree, "<source>", "exec", dont_inherit=True)
    except (ValueError, RecursionError, MemoryError) as error:
        raise SyntaxError(f"Python can't read it ({type(error).__name__})") from None
    return tree


def parse_or_empty(source: str) -> ast.Module:
    try:
        return parse(source)
    except SyntaxError:
        return ast.Module([], [])


def check_syntax(file: str, source: str) -> Failure | None:
    try:
        parse(source)
    except SyntaxError as error:
        failure = failed_check("SyntaxError", error.msg, file, error.lineno)
        place = f'  File "{file}", line {error.lineno or 1}\n    {(error.text or "").strip()}'
        failure.trace = f"{place}\nSyntaxError: {error.msg}\n"
        return failure
    return None


def check_policy(file: str, source: str, apis: Sequence[str], before: str = "") -> Failure | None:
    """The first use of a forbidden API, not counting uses that `before` already had."""
    old = Counter(api for api, _ in _forbidden_uses(parse_or_empty(before), apis))
    for api, line in _forbidden_uses(parse_or_empty(source), apis):
        old[api] -= 1
        if old[api] < 0:
            return failed_check("ForbiddenApi", f"{api} is not allowed.", file, line)
    return None


def imported_modules(source: str) -> list[str]:
    """The top-level modules that it imports, inside functions too."""
    names = (dotted for node in ast.walk(parse_or_empty(source)) for _, dotted in _imports(node))
    return sorted({name.partition(".")[0] for name in names} - {"__future__"})


def _forbidden_uses(tree: ast.Module, apis: Sequence[str]) -> Iterator[tuple[str, int]]:
    imports = [pair for node in ast.walk(tree) for pair in _imports(node)]
    meanings = dict.fromkeys(_own_names(tree), "") | dict(imports)
    for node in ast.walk(tree):
        reached = [dotted for _, dotted in _imports(node)] or [_meaning(node, meanings)]
        for dotted in reached:
            for api in apis:
                if f"{dotted}.".startswith((f"{api}.", f"builtins.{api}.")) or (
                    dotted.endswith(".*") and api.startswith(dotted[:-1])
                ):
                    yield api, getattr(node, "lineno", 0)


def _imports(node: ast.AST) -> Iterator[tuple[str, str]]:
    """Each name that an import binds, with the dotted name that it stands for."""
    if isinstance(node, ast.Import):
        for alias in node.names:
            yield alias.asname or alias.name, alias.name
            top = alias.name.partition(".")[0]
            if top != alias.name and not alias.asname:
                yield top, top
    elif isinstance(node, ast.ImportFrom) and not node.level:
        for alias in node.names:
            yield alias.asname or alias.name, f"{node.module}.{alias.name}"


def _own_names(tree: ast.Module) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            yield node.name
        elif isinstance(node, ast.arg):
            yield node.arg
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            yield node.id


def _meaning(node: ast.AST, meanings: dict[str, str]) -> str:
    match node:
        case ast.Name(id=name):
            return meanings.get(name, f"builtins.{name}")
        case ast.Attribute(value=owner, attr=name):
            return f"{_meaning(owner, meanings)}.{name}"
        case ast.Call(func=ast.Name(id="getattr"), args=[owner, ast.Constant(value=str(name)), *_]):
            return f"{_meaning(owner, meanings)}.{name}"
        case ast.Call(func=function, args=[ast.Constant(value=str(name)), *_]):
            return name if _meaning(function, meanings) == "importlib.import_module" else ""
    return ""
