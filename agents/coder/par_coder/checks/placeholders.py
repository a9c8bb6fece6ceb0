"""Finds functions that were left unwritten, as a small model leaves those it finds hard."""

import ast
from collections.abc import Mapping

from par_coder.checks.syntax import parse
from par_coder.findings import Finding
from par_coder.paths import is_implementation


def find_placeholders(files: Mapping[str, str]) -> list[Finding]:
    """Methods and decorated functions are left out: a protocol's or an overload's is empty."""
    return [
        Finding(
            check="tests",
            code="placeholder",
            filename=name,
            line=node.lineno,
            message=f"{node.name} does nothing yet; write its real body",
        )
        for name, code in files.items()
        if is_implementation(name)
        for node in parse(code).body
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and not node.decorator_list
        if all(map(_does_nothing, node.body))
    ]


def _does_nothing(statement: ast.stmt) -> bool:
    match statement:
        case ast.Pass() | ast.Expr(ast.Constant()):
            return True
    return False
