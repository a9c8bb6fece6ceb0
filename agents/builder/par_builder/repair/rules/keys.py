"""A key or column that differs from the real one only in case or spacing."""

from collections.abc import Iterator

import libcst as cst

from par_builder.failure import Failure
from par_builder.repair.records import Fix
from par_builder.repair.rules.spelling import folded
from par_builder.repair.trees import Tree


def mismatched_key(tree: Tree, failure: Failure) -> Iterator[Fix]:
    # pandas raises ValueError for a name in `usecols`, and words its KeyErrors in many ways.
    if failure.error_type != "KeyError" and "column" not in failure.message.lower():
        return
    literals: dict[str, list[cst.SimpleString]] = {}
    for literal in tree.all(cst.SimpleString):
        if not isinstance(text := literal.evaluated_value, str):
            continue
        named = repr(text) in failure.message or failure.message.strip("'").endswith(f": {text}")
        if named and not _is_written(tree, literal):
            literals.setdefault(text, []).append(literal)
    meant = {
        text: real
        for text in literals
        for real in reversed(failure.keys)
        if real != text and folded(real) == folded(text)
    }
    if not meant:
        return
    everywhere = {each: _quoted(each, meant[text]) for text in meant for each in literals[text]}
    failing = [each for each in everywhere if tree.is_on(_statement(tree, each), failure.line)]
    receivers = {_receiver(tree, each) for each in failing} - {None}
    nearby = {
        each: text
        for each, text in everywhere.items()
        if each in failing or _receiver(tree, each) in receivers
    }
    pairs = ", ".join(f"{real!r} for {text!r}" for text, real in meant.items())
    for values in filter(None, (nearby, everywhere)):
        yield Fix(
            kind="mismatched_key",
            root_cause=f"The data has {pairs}: they differ only in case or spacing.",
            suggested_fix=f"Write {pairs}.",
            code=tree.with_values(values),
        )


def _is_written(tree: Tree, literal: cst.SimpleString) -> bool:
    """Whether the code creates this key, as in its result. Such a key must not change."""
    parent = tree.parents[literal]
    if isinstance(parent, cst.DictElement):
        return parent.key is literal and not isinstance(tree.parents[tree.parents[parent]], cst.Arg)
    lookup = _lookup(tree, literal)
    return lookup is not None and isinstance(tree.parents[lookup], cst.AssignTarget)


def _lookup(tree: Tree, literal: cst.SimpleString) -> cst.Subscript | cst.Call | None:
    found = (node for node in tree.ancestors(literal) if isinstance(node, cst.Subscript | cst.Call))
    return next(found, None)


def _receiver(tree: Tree, literal: cst.SimpleString) -> str | None:
    """The object that the key is looked up in: `row`, for both row["a"] and row.get("a")."""
    match _lookup(tree, literal):
        case cst.Subscript(value=receiver) | cst.Call(func=cst.Attribute(value=receiver)):
            return tree.code(receiver)
    return None


def _statement(tree: Tree, node: cst.CSTNode) -> cst.CSTNode:
    """The whole expression or simple statement around it, which may take several lines."""
    for parent in tree.ancestors(node):
        if isinstance(parent, cst.BaseStatement):
            break
        node = parent
    return node


def _quoted(literal: cst.SimpleString, text: str) -> str:
    is_plain = text.isprintable() and not set(text) & set("\\'\"")
    return f"{literal.prefix}{literal.quote}{text}{literal.quote}" if is_plain else ascii(text)
