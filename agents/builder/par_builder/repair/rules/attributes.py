"""Fixes an attribute that is a misspelling of one that the object has."""

import builtins
import re
from collections.abc import Iterator

import libcst as cst

from par_builder.failure import Failure
from par_builder.repair.records import Fix
from par_builder.repair.rules.spelling import near_words
from par_builder.repair.trees import Tree

_MESSAGE = re.compile(r"'([\w.]+)'(?: object)? has no attribute '(\w+)'")


def misspelt_attribute(tree: Tree, failure: Failure) -> Iterator[Fix]:
    found = _MESSAGE.search(failure.message)
    if failure.error_type != "AttributeError" or not found or found[1] == "NoneType":
        return
    owner, name = found.groups()
    same = [each for each in tree.all(cst.Attribute) if each.attr.value == name]
    receivers = {tree.code(each.value) for each in same if tree.is_on(each.attr, failure.line)}
    uses = [each.attr for each in same if tree.code(each.value) in receivers]
    known = failure.attributes or _likely_attributes(tree, owner)
    near = near_words(name, filter(str.isidentifier, known)) if uses else {}
    for meant in sorted(near, key=lambda word: (near[word], word)):
        yield Fix(
            kind="misspelt_attribute",
            root_cause=f"`{owner}` has no `{name}`, which is a slip away from `{meant}`.",
            suggested_fix=f"Write `.{meant}` for `.{name}`.",
            code=tree.with_values(dict.fromkeys(uses, meant)),
        )


def _likely_attributes(tree: Tree, owner: str) -> list[str]:
    """Guesses the object's attributes, for a failure that is known only from its trace."""
    if isinstance(kind := getattr(builtins, owner, None), type):
        return dir(kind)
    used = [each.attr.value for each in tree.all(cst.Attribute)]
    return [*used, *(each.name.value for each in tree.all(cst.FunctionDef))]
