"""Reading source as the interpreter would, without running it."""

import ast

from par_coder.findings import Finding

_MAX_DEPTH = 200


def parse(code: str) -> ast.Module:
    # As bytes, so that a `# coding:` line means here what it means on import.
    tree = ast.parse(code.encode())
    level: list[ast.AST] = [tree]
    for _ in range(_MAX_DEPTH):
        level = [child for node in level for child in ast.iter_child_nodes(node)]
    if level:  # The checks recurse over the tree.
        raise SyntaxError(f"nested more than {_MAX_DEPTH} levels deep")
    return tree


def syntax_error(name: str, code: str) -> Finding | None:
    try:
        parse(code)
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        return Finding(
            check="format",
            filename=name,
            line=getattr(error, "lineno", None),
            code="syntax",
            message=f"not valid Python: {getattr(error, 'msg', error)}",
        )
    return None
