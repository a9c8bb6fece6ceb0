"""Refuses a caller's tests that could not fail, as they would make `verified` mean nothing."""

import ast
import re

from par_builder.checks import parse

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)


def checked_tests(tests: str) -> str:
    """Returns the tests. Raises ValueError, saying what to change, if they can't fail."""
    if not tests.strip():
        return ""
    try:
        tree = parse(tests)
    except SyntaxError as error:
        raise ValueError(f"line {error.lineno} is not valid Python: {error.msg}.") from None
    for node in tree.body:
        has_fixtures = isinstance(node, _FUNCTIONS) and _is_test(node) and node.args.args
        if has_fixtures or (isinstance(node, ast.ClassDef) and _is_suite(node)):
            raise ValueError("write assertions, or test functions with no parameters.")
        if _is_main_guard(node) and _asserts(node):
            raise ValueError("nothing under `if __name__` is run. Move its assertions out of it.")
    if not _asserts(tree):
        raise ValueError("they assert nothing. Write them like `assert total([1, 2]) == 3`.")
    if not any(map(_asserts, _reached(tree))):
        raise ValueError("no assertion would run. Begin each test function's name with `test`.")
    return tests


def _reached(tree: ast.Module) -> list[ast.stmt]:
    """The top level, the test functions, and the definitions that any of these name."""
    helpers: dict[str, ast.stmt] = {}
    reached = []
    for node in tree.body:
        if isinstance(node, ast.ClassDef) or (isinstance(node, _FUNCTIONS) and not _is_test(node)):
            helpers[node.name] = node
        elif not _is_main_guard(node):
            reached.append(node)
    for node in reached:  # The loop also visits what it appends.
        names = {each.id for each in ast.walk(node) if isinstance(each, ast.Name)}
        reached.extend(helpers.pop(name) for name in names & helpers.keys())
    return reached


def _is_test(function: ast.FunctionDef | ast.AsyncFunctionDef) -> bool:
    return function.name.startswith("test")


def _is_suite(node: ast.ClassDef) -> bool:
    return any("Test" in name for name in (node.name, *map(ast.unparse, node.bases)))


def _is_main_guard(node: ast.stmt) -> bool:
    return isinstance(node, ast.If) and ast.unparse(node.test) == "__name__ == '__main__'"


def _asserts(node: ast.AST) -> bool:
    return bool(re.search(r"\b(assert|raise)|\.assert", ast.unparse(node)))
