"""Finds comments and code that switch a checker off, where no checker option can prevent it."""

import ast
import io
import re
import tokenize
from collections.abc import Iterator, Mapping

from par_coder.checks.syntax import parse
from par_coder.findings import Check, Finding
from par_coder.paths import is_python

_DIRECTIVES: dict[Check, re.Pattern[str]] = {
    "black": re.compile(r"\b(fmt: ?(off|skip)|yapf: ?disable)\b"),
    "ruff": re.compile(r"\bisort: ?(off|skip)"),
}


def without_mypy_comments(code: str) -> str:
    """The same lines, with each `type: ignore` and `mypy:` comment made an ordinary one."""
    return re.sub(r"(#\s*)(type(?=:\s*ignore)|mypy):", r"\1\2-", code)


def check_suppressions(files: Mapping[str, str]) -> list[Finding]:
    """One finding for each suppression. The files must parse."""
    return [
        Finding(
            check=check,
            filename=name,
            line=line,
            code="suppression",
            message=f"`{text}` hides code from {check}; remove it",
        )
        for name, code in files.items()
        if is_python(name)
        for check, line, text in _suppressions(code)
    ]


def _suppressions(code: str) -> Iterator[tuple[Check, int, str]]:
    for token in tokenize.generate_tokens(io.StringIO(code, newline=None).readline):
        if token.type == tokenize.COMMENT:
            for check, directive in _DIRECTIVES.items():
                if found := directive.search(token.string):
                    yield check, token.start[0], found.group()
    for node in ast.walk(parse(code)):
        match node:
            case ast.alias("no_type_check") | ast.Attribute(_, "no_type_check"):
                yield "mypy", node.lineno, "no_type_check"
            case ast.UnaryOp(
                ast.Not(), ast.Name("TYPE_CHECKING") | ast.Attribute(_, "TYPE_CHECKING")
            ):
                yield "mypy", node.lineno, "not TYPE_CHECKING"
