"""Takes a model's rewrite into the original file, keeping the original's comments and layout."""

import ast
import difflib
import textwrap
from collections.abc import Sequence
from typing import Any

import libcst as cst

from par_builder.checks import parse_or_empty
from par_builder.repair.trees import Tree, is_import, read_tree, with_imports

Statement = cst.SimpleStatementLine | cst.BaseCompoundStatement
_DEFINITIONS = (cst.FunctionDef, cst.ClassDef)
_PRINTER = cst.Module([])


def merge_rewrite(source: str, rewrite: str) -> str:
    """Merges a rewrite, which may be the whole file or only the functions that changed."""
    old, new = read_tree(source), read_tree(textwrap.dedent(rewrite))
    if old is None or new is None:
        return rewrite
    body = list(old.body)
    imports = [each for each in new.body if is_import(each)]
    others = [each for each in new.body if not _is_preamble(each)]
    names, known = list(map(_name, others)), list(map(_name, body))
    if all(name and names.count(name) == 1 >= known.count(name) for name in names):
        for statement in others:
            body = _place(body, statement)
    else:
        body = _merge_block(body, others, keeps_definitions=True)
    merged = old.with_changes(body=body)
    if imports:
        merged = merged.with_changes(body=_without_replaced_imports(merged, imports))
        kept = set(map(_meaning, merged.body))
        new_lines = [each for each in imports if _meaning(each) not in kept]
        added = [_PRINTER.code_for_node(each).strip() for each in new_lines]
        merged = with_imports(merged, added)
    return merged.code


def _place(body: list[Statement], new: Any) -> list[Statement]:
    """Replaces the definition, or the only method, with the same name. Otherwise adds it."""
    for index, old in enumerate(body):
        if _name(old) == _name(new):
            return [*body[:index], _merge(old, new), *body[index + 1 :]]
    owners = [
        old
        for old in body
        if isinstance(old, cst.ClassDef) and _name(new) in map(_name, old.body.body)
    ]
    if len(owners) == 1:
        return _place(body, owners[0].with_changes(body=cst.IndentedBlock([new])))
    if not isinstance(new, _DEFINITIONS):
        first = next((i for i, old in enumerate(body) if isinstance(old, _DEFINITIONS)), len(body))
        return [*body[:first], new, *body[first:]]
    spaced = new.with_changes(leading_lines=[cst.EmptyLine(indent=False)] * 2)
    last = max((i for i, old in enumerate(body) if _name(old)), default=len(body) - 1)
    return [*body[: last + 1], spaced, *body[last + 1 :]]


def _merge_block(old: Sequence[Any], new: Sequence[Any], keeps_definitions: bool) -> list[Any]:
    before, after = [_name(s) or _meaning(s) for s in old], [_name(s) or _meaning(s) for s in new]
    merged = []
    matcher = difflib.SequenceMatcher(None, before, after, autojunk=False)
    for _, start, end, new_start, new_end in matcher.get_opcodes():
        left = list(old[start:end])
        if keeps_definitions:
            omitted = [s for s in left if _is_preamble(s) or _name(s) not in (None, *after)]
            merged += omitted
            left = [each for each in left if each not in omitted]
        for statement in new[new_start:new_end]:
            match = next((each for each in left if type(each) is type(statement)), None)
            merged.append(statement if match is None else _merge(match, statement))
            left = [each for each in left if each is not match]
    return merged


def _merge(old: Any, new: Any) -> Any:
    if _meaning(old) == _meaning(new):
        return old
    if type(old) is not type(new):
        return new
    kept: dict[str, Any] = {"leading_lines": old.leading_lines}
    if isinstance(old, cst.SimpleStatementLine):
        if old.trailing_whitespace.comment:
            kept["trailing_whitespace"] = old.trailing_whitespace
        return new.with_changes(**kept)
    if isinstance(old, _DEFINITIONS) and not new.decorators:
        kept["decorators"] = old.decorators
    has_block = isinstance(getattr(old, "body", None), cst.IndentedBlock)
    if has_block and isinstance(new.body, cst.IndentedBlock):
        statements: list[Any] = list(new.body.body)
        if isinstance(old, _DEFINITIONS) and old.get_docstring():
            statements[: bool(new.get_docstring())] = [old.body.body[0]]
        merged = _merge_block(old.body.body, statements, isinstance(old, cst.ClassDef))
        kept["body"] = old.body.with_changes(body=merged)
    if getattr(old, "orelse", None) and new.orelse:
        kept["orelse"] = _merge(old.orelse, new.orelse)
    result = new.with_changes(**kept)
    # A signature that means the same keeps its own line breaks and comments.
    if isinstance(old, _DEFINITIONS):
        unchanged = old.with_changes(body=result.body)
        return unchanged if _meaning(unchanged) == _meaning(result) else result
    return result


def _without_replaced_imports(module: cst.Module, imports: list[Statement]) -> list[Statement]:
    """Drops the old imports that the rewrite omits, unless the code still needs them."""
    listed = set(map(_meaning, imports))
    rebound = {name for each in imports for name in _bound(each)}
    code = module.with_changes(body=[each for each in module.body if not is_import(each)])
    used = {name.value for name in Tree(code).all(cst.Name)} | {"*", "annotations"}
    return [
        each
        for each in module.body
        if not is_import(each) or _meaning(each) in listed or (_bound(each) & used) - rebound
    ]


def _bound(statement: Statement) -> set[str]:
    tree = parse_or_empty(_PRINTER.code_for_node(statement))
    aliases = [node for node in ast.walk(tree) if isinstance(node, ast.alias)]
    return {alias.asname or alias.name.partition(".")[0] for alias in aliases}


def _name(statement: cst.CSTNode) -> str | None:
    match statement:
        case cst.FunctionDef() | cst.ClassDef():
            return statement.name.value
        case cst.SimpleStatementLine([cst.Assign([cst.AssignTarget(cst.Name(name))])]):
            return name
        case cst.SimpleStatementLine([cst.AnnAssign(cst.Name(name))]):
            return name
    return None


def _is_preamble(statement: cst.CSTNode) -> bool:
    """Whether it is an import or a docstring, which a merge leaves in place."""
    match statement:
        case cst.SimpleStatementLine(body=[cst.Expr(value=cst.SimpleString())]):
            return True
    return is_import(statement)


def _meaning(statement: cst.CSTNode) -> str:
    """A key that is equal for statements that differ only in comments and layout."""
    code = _PRINTER.code_for_node(statement)
    try:
        return ast.dump(ast.parse(code))
    except SyntaxError:  # An `else:` can't stand alone.
        return code
