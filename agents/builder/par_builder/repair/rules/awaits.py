"""A coroutine that is used without `await`."""

import re
from collections.abc import Collection, Iterator

import libcst as cst

from par_builder.failure import Failure
from par_builder.repair.records import Fix
from par_builder.repair.trees import Tree

_KNOWN = re.compile(
    r"asyncio\.(sleep|to_thread|wait_for)|ctx\.(call|publish|model\.complete|tools\.(call|list))"
)
# Functions that take a coroutine itself, so their argument needs no `await`.
_SCHEDULERS = {
    *("gather", "create_task", "ensure_future", "wait", "wait_for", "shield", "as_completed"),
    *("run", "run_until_complete", "run_coroutine_threadsafe"),
}


def missing_await(tree: Tree, failure: Failure) -> Iterator[Fix]:
    if not failure.unawaited and "coroutine" not in failure.message:
        return
    own = {each.name.value for each in tree.all(cst.FunctionDef) if each.asynchronous}
    names = set(failure.unawaited) or own
    calls = [
        call
        for call in tree.all(cst.Call)
        if (_called(call) in names or _KNOWN.fullmatch(tree.code(call.func)))
        and _needs_await(tree, call)
    ]
    failing = [call for call in calls if tree.is_on(call, failure.line)]
    for chosen in filter(None, (calls, failing or calls[:1])):
        listed = ", ".join(dict.fromkeys(f"`{tree.code(call.func)}()`" for call in chosen))
        yield Fix(
            kind="missing_await",
            root_cause=f"{listed} gives a coroutine, which is never awaited.",
            suggested_fix=f"Put `await` before {listed}.",
            code=tree.module.visit(_AddAwait(tree, chosen)).code,
        )


def _called(call: cst.Call) -> str | None:
    function = call.func.attr if isinstance(call.func, cst.Attribute) else call.func
    return function.value if isinstance(function, cst.Name) else None


def _needs_await(tree: Tree, call: cst.Call) -> bool:
    around = list(tree.ancestors(call))
    function = next((n for n in around if isinstance(n, cst.FunctionDef | cst.Lambda)), None)
    if not isinstance(function, cst.FunctionDef) or not function.asynchronous:
        return False
    # It may be kept in a variable, or added to a list, that is awaited later.
    holders = set()
    for node in around[: around.index(function)]:
        match node:
            case cst.Assign(targets=[cst.AssignTarget(target=cst.Name(value=name))]):
                holders.add(name)
            case cst.Call(func=cst.Attribute(value=cst.Name(value=name), attr=cst.Name("append"))):
                holders.add(name)
    uses = [call, *(name for name in tree.all(cst.Name) if name.value in holders)]
    return not any(function in tree.ancestors(use) and _is_consumed(tree, use) for use in uses)


def _is_consumed(tree: Tree, node: cst.CSTNode) -> bool:
    parent = tree.parents[node]
    is_async_loop = isinstance(parent, cst.For | cst.CompFor) and parent.asynchronous
    if is_async_loop or isinstance(parent, cst.Await):
        return True
    if isinstance(parent, cst.WithItem):
        return bool(getattr(tree.parents[parent], "asynchronous", None))
    taker = next((each for each in tree.ancestors(node) if isinstance(each, cst.Call)), None)
    return taker is not None and _called(taker) in _SCHEDULERS


class _AddAwait(cst.CSTTransformer):
    def __init__(self, tree: Tree, calls: Collection[cst.Call]) -> None:
        self._tree = tree
        self._calls = calls

    def leave_Call(self, original_node: cst.Call, updated_node: cst.Call) -> cst.BaseExpression:
        if original_node not in self._calls:
            return updated_node
        awaited = cst.Await(updated_node)
        if isinstance(self._tree.parents[original_node], cst.Attribute | cst.Subscript | cst.Call):
            return awaited.with_changes(lpar=[cst.LeftParen()], rpar=[cst.RightParen()])
        return awaited

    def leave_GeneratorExp(
        self, original_node: cst.GeneratorExp, updated_node: cst.GeneratorExp
    ) -> cst.BaseExpression:
        """Makes it a list: with an `await` it would be an async generator, which sum() refuses."""
        if any(original_node in self._tree.ancestors(call) for call in self._calls):
            return cst.ListComp(updated_node.elt, updated_node.for_in)
        return updated_node
