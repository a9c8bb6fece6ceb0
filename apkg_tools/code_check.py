"""Checks that the code a manifest names is there, without running any of it."""

import ast
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path

from apkg_tools.layout import import_roots
from apkg_tools.parsing.findings import Findings, suggest
from apkg_tools.reader import Draft

_LARGEST_PARSED = 4 * 2**20
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
# With any of these, a module can have names that its text doesn't show.
_DYNAMIC_CALLS = {"globals", "locals", "vars", "exec", "setattr"}
_DYNAMIC_NAMES = {"*", "__getattr__"}


def check_code(draft: Draft) -> list[str]:
    """Checks each `module:name` in the draft, and returns the source files that they need."""
    trees: dict[str, ast.Module | None] = {}
    for key, reference in draft.references.items():
        module, _, attribute = reference.partition(":")
        files = _module_files(draft.folder, module)
        if not files:
            _report_missing_module(draft, key, module)
            continue
        names = [path.relative_to(draft.folder).as_posix() for path in files]
        for path, name in zip(files, names, strict=True):
            if name not in trees:
                trees[name] = _parse(path, draft.findings.about(name))
        if tree := trees[names[-1]]:
            _check_name(tree, attribute.partition(".")[0], names[-1], key, draft.findings)
    return list(trees)


def _module_files(folder: Path, module: str) -> list[Path]:
    """The files that importing the module runs, its own last; none if it isn't in the folder."""
    *packages, name = module.split(".")
    for root in import_roots(folder):
        parent = root.joinpath(*packages)
        compiled = [*parent.glob(f"{name}.so"), *parent.glob(f"{name}.*.so")]
        for path in (parent / name / "__init__.py", parent / f"{name}.py", *compiled):
            if path.is_file():
                ends = range(1, len(packages) + 1)
                above = [root.joinpath(*packages[:end], "__init__.py") for end in ends]
                return [*filter(Path.is_file, above), path]
    return []


def _report_missing_module(draft: Draft, key: str, module: str) -> None:
    top, roots = module.partition(".")[0], import_roots(draft.folder)
    *packages, name = module.split(".")
    beside = [path for root in roots for path in root.joinpath(*packages).glob("*.py")]
    known = [module.removesuffix(name) + path.stem for path in beside]
    problem = f"the package has no {module.replace('.', '/')}.py."
    installable = draft.values["dependencies"] or top in {*sys.stdlib_module_names, "par_worker"}
    if installable and not _module_files(draft.folder, top):
        fix = suggest(module, known, "That is fine if a dependency provides it.")
        draft.findings.warn(key, f"{problem} {fix}")
    else:
        fix = suggest(module, known, "Create it, or add the dependency that provides it.")
        draft.findings.error(key, f"{problem} {fix}")


def _parse(path: Path, findings: Findings) -> ast.Module | None:
    if path.suffix != ".py" or path.stat().st_size > _LARGEST_PARSED:
        return None
    try:
        with warnings.catch_warnings(action="ignore"):  # such as for a stray backslash
            tree = ast.parse(path.read_bytes())
            compile(tree, findings.file, "exec", dont_inherit=True)  # finds a misplaced `await`
        return tree
    except SyntaxError as error:
        findings.error("", f"not valid Python: {error.msg}. Fix this line.", error.lineno or 1)
    except (ValueError, RecursionError, MemoryError) as error:
        findings.error("", f"Python can't read it ({error}). Save it as UTF-8 source.")
    return None


def _check_name(tree: ast.Module, name: str, file: str, key: str, findings: Findings) -> None:
    names = set(_bound_names(tree))
    if name in names:
        return
    if names & _DYNAMIC_NAMES or any(map(_binds_dynamically, ast.walk(tree))):
        fix = suggest(name, names, "That is fine if it is made at import.")
        findings.warn(key, f"`{name}` can't be seen in {file}. {fix}")
    else:
        fix = suggest(name, names, "Define it at the top level of that file.")
        findings.error(key, f"{file} has no `{name}`. {fix}")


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
