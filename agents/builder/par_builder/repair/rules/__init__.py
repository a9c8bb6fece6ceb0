"""Fixes that need no model. Each rule gives its candidates, the likeliest first."""

from par_builder.failure import Failure
from par_builder.repair.records import Fix
from par_builder.repair.rules.attributes import misspelt_attribute
from par_builder.repair.rules.awaits import missing_await
from par_builder.repair.rules.keys import mismatched_key
from par_builder.repair.rules.names import undefined_name
from par_builder.repair.trees import Tree, read_tree

# At most two, so that one of the default three attempts is left for the model.
_MOST_CANDIDATES = 2


def fixes_by_rule(source: str, failure: Failure) -> list[Fix]:
    if (module := read_tree(source)) is None:
        return []
    tree = Tree(module)
    rules = [undefined_name, mismatched_key, misspelt_attribute]
    rules.insert(0 if "coroutine" in failure.message else len(rules), missing_await)
    fixes: dict[str, Fix] = {}
    for rule in rules:
        for fix in rule(tree, failure):
            fixes.setdefault(fix.code, fix)
    return list(fixes.values())[:_MOST_CANDIDATES]
