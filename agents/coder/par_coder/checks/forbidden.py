"""Finds uses of forbidden APIs on the syntax tree."""

import ast
import builtins
import sys
from collections.abc import Mapping, Sequence
from functools import cache

from par_coder.checks.names import UNKNOWN, Names, imported_names
from par_coder.checks.syntax import parse
from par_coder.findings import Finding
from par_coder.paths import is_python

# Other names that the standard library has for the same things.
_SYNONYMS = {
    "posix": "os",
    "nt": "os",
    "_socket": "socket",
    "_posixsubprocess": "subprocess",
    "__builtins__": "builtins",
    "create_subprocess_exec": "subprocess",
    "create_subprocess_shell": "subprocess",
}


def check_forbidden(files: Mapping[str, str], apis: Sequence[str]) -> list[Finding]:
    """Each use of one of `apis`: a builtin, a module or a dotted name. The files must parse."""
    return [
        Finding(
            check="forbidden",
            filename=name,
            line=line,
            code=api,
            message=_explain(used, api),
        )
        for name, code in files.items()
        if is_python(name)
        for line, api, used in _uses(parse(code), apis)
    ]


def _explain(used: str, api: str) -> str:
    if UNKNOWN in used:
        return f"a computed name may be {api}, which is not allowed; write the name out"
    return f"{used.removeprefix('builtins.')} is not allowed; do without {api}"


def _uses(tree: ast.Module, apis: Sequence[str]) -> list[tuple[int, str, str]]:
    names = Names(tree, watched={*".".join(apis).split("."), *_SYNONYMS, *_SYNONYMS.values()})
    reached_by = cache(lambda dotted: [api for api in apis if _reaches(dotted, api)])
    uses = []
    pending: list[ast.AST] = [tree]
    while pending:
        node = pending.pop()
        if isinstance(node, ast.Import | ast.ImportFrom):
            meanings = imported_names(node)
        else:
            meanings = sorted(names.meanings(node), key=lambda each: (len(each), each))
        hits: dict[str, str] = {}
        for dotted in meanings:
            for api in reached_by(dotted):
                hits.setdefault(api, dotted)
        uses += [(getattr(node, "lineno", 0), api, dotted) for api, dotted in hits.items()]
        # `subprocess.run` is one use, not also a use of `subprocess`.
        if not (hits and isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name)):
            pending.extend(ast.iter_child_nodes(node))
    return sorted(uses)


def _reaches(dotted: str, api: str) -> bool:
    if dotted in (UNKNOWN, "importlib.__import__"):  # An import of a name that we cannot read.
        return api == "__import__"
    parts = [_SYNONYMS.get(part, part) for part in dotted.split(".")]
    wanted = ["builtins", api] if hasattr(builtins, api) else api.split(".")
    # Modules pass on what they import, as in `shutil.os.system` and `asyncio.subprocess`. But
    # `shop.requests` is somebody's own module.
    anywhere = len(wanted) > 1 or (
        parts[0] in sys.stdlib_module_names and api in sys.stdlib_module_names
    )
    for start in range(len(parts) if anywhere else 1):
        window = parts[start : start + len(wanted)]
        if window == wanted or (len(wanted) > 1 and window == [*wanted[:-1], UNKNOWN]):
            return True
    return False
