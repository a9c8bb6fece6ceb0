"""libcst trees, which print back with every comment and space that they were read with."""

import ast
from collections.abc import Iterator, Mapping
from typing import Any, TypeVar

import libcst as cst
from libcst.metadata import MetadataWrapper, PositionProvider

from par_builder.checks import parse

Node = TypeVar("Node", bound=cst.CSTNode)
# libcst's parser and printer recurse, the parser with no limit of its own.
_DEEPEST = 80


def read_tree(source: str) -> cst.Module | None:
    try:
        level: list[ast.AST] = [parse(source)]
        for _ in range(_DEEPEST):
            level = [child for node in level for child in ast.iter_child_nodes(node)]
        return None if level else cst.parse_module(source)
    except (SyntaxError, cst.ParserSyntaxError, cst.CSTValidationError):
        return None


class Tree:
    """A module, with each node's place and parent."""

    def __init__(self, module: cst.Module) -> None:
        self.module = module
        self.wrapper = MetadataWrapper(module, unsafe_skip_copy=True)
        self.parents: dict[cst.CSTNode, cst.CSTNode] = {}
        pending: list[cst.CSTNode] = [module]
        while pending:
            children = (node := pending.pop()).children
            self.parents |= dict.fromkeys(children, node)
            pending += reversed(children)

    def is_on(self, node: cst.CSTNode, line: int | None) -> bool:
        place = self.wrapper.resolve(PositionProvider)[node]
        return line is not None and place.start.line <= line <= place.end.line

    def all(self, kind: type[Node]) -> list[Node]:
        return [node for node in self.parents if isinstance(node, kind)]

    def ancestors(self, node: cst.CSTNode) -> Iterator[cst.CSTNode]:
        while node in self.parents:
            yield (node := self.parents[node])

    def code(self, node: cst.CSTNode) -> str:
        return self.module.code_for_node(node)

    def with_values(self, values: Mapping[Node, str]) -> str:
        """The source, with new text for these names or strings."""
        return self.module.visit(_Values(values)).code


class _Values(cst.CSTTransformer):
    def __init__(self, values: Mapping[Any, str]) -> None:
        self._values = values

    def on_leave(self, original_node: Node, updated_node: Node) -> Node:
        value = self._values.get(original_node)
        return updated_node if value is None else updated_node.with_changes(value=value)


def is_import(statement: cst.CSTNode) -> bool:
    return isinstance(statement, cst.SimpleStatementLine) and isinstance(
        statement.body[0], cst.Import | cst.ImportFrom
    )


def with_imports(module: cst.Module, imports: list[str]) -> cst.Module:
    """Adds the imports after the module's docstring and its opening imports."""
    body = list(module.body)
    present = {module.code_for_node(each).strip() for each in body if is_import(each)}
    new = [cst.parse_statement(line) for line in imports if line not in present]
    first = place = int(module.get_docstring() is not None)
    while place < len(body) and is_import(body[place]):
        place += 1
    if new and place == first:
        blank = cst.EmptyLine(indent=False)
        new[0] = new[0].with_changes(leading_lines=[blank] * first)
        if place < len(body) and not body[place].leading_lines:
            gap = 2 if isinstance(body[place], cst.FunctionDef | cst.ClassDef) else 1
            body[place] = body[place].with_changes(leading_lines=[blank] * gap)
    return module.with_changes(body=[*body[:place], *new, *body[place:]])
