"""What the source of an answer's tests shows before they run: that they exist, and assert."""

import ast
from collections import Counter
from collections.abc import Mapping

from par_coder.checks.syntax import parse, syntax_error
from par_coder.findings import Finding
from par_coder.paths import is_test
from par_coder.request import Task

_NEEDS_OWN_TESTS = ("implement_feature", "add_tests")


def missing_parts(task: Task, files: Mapping[str, str]) -> list[Finding]:
    """Reports missing code or tests. A fix or a refactoring may rely on the supplied tests."""
    needs_code = task.goal == "implement_feature" or (task.goal == "auto" and not task.texts)
    if needs_code and all(map(is_test, files)):
        return [suite_finding("missing", "there are only tests; put the code in a file of its own")]
    candidates = [*files] if task.goal in _NEEDS_OWN_TESTS else [*files, *task.texts]
    if not any(map(is_test, candidates)):
        return [suite_finding("missing", "there are no tests; add a file named test_*.py")]
    return [
        suite_finding("no-assertion", "it asserts nothing; check the results", name)
        for name, code in files.items()
        if is_test(name) and name not in task.texts and not _asserts(parse(code))
    ]


def removed_tests(task: Task, files: Mapping[str, str]) -> list[Finding]:
    """Reports supplied tests that were deleted or emptied. Moving one is allowed."""
    edited = {name: task.texts[name] for name in files if name in task.texts}
    return [
        suite_finding("removed", f"the supplied {test} is gone or asserts nothing now; keep it")
        for test in _asserting_tests(edited) - _asserting_tests(files)
    ]


def _asserting_tests(files: Mapping[str, str]) -> Counter[str]:
    return Counter(
        node.name
        for name, code in files.items()
        if is_test(name) and not syntax_error(name, code)
        for node in ast.walk(parse(code))
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)
        if node.name.startswith("test") and _asserts(node)
    )


def _asserts(tree: ast.AST) -> bool:
    for node in ast.walk(tree):
        match node:
            case ast.Assert(test) if not isinstance(test, ast.Constant):
                return True
            case ast.Call(ast.Attribute(_, name) | ast.Name(name)):
                if name.startswith(("assert", "raises", "warns", "fail")):
                    return True
    return False


def suite_finding(code: str, message: str, filename: str | None = None) -> Finding:
    return Finding(check="tests", code=code, message=message, filename=filename)
