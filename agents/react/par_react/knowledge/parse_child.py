"""The process that turns source into outlines. Only it loads the grammars."""

import re

from tree_sitter import Node, QueryCursor

from par_react.child_loop import serve_jobs
from par_react.knowledge import grammars
from par_react.knowledge.outline import Outline, Symbol, stems

CPU_SECONDS = 5.0
LONGEST_SIGNATURE = 160
LONGEST_DOC = 100

# Nodes that begin a definition's text, with its keyword, decorators or `export`.
WRAPPERS = {
    "decorated_definition",
    "export_statement",
    "expression_statement",
    "lexical_declaration",
    "variable_declaration",
    "type_declaration",
}
ANNOTATIONS = {"attribute_item", "decorator"}
COMMENT_MARKS = re.compile(r"^\s*(/\*+|//[/!]?|\*+/?|#+)|\*+/\s*$")


def outline(job: list[str]) -> Outline:
    grammar, text = job
    parser, query = grammars.load(grammar)
    source = text.encode()
    root = parser.parse(source).root_node
    captures = QueryCursor(query).captures(root)
    containers = {node.id for node in captures.get("container", [])}
    definitions = [*captures.get("container", []), *captures.get("leaf", [])]

    symbols: list[Symbol] = []
    enclosing: list[Node] = []
    for node in sorted(definitions, key=lambda each: (each.start_byte, -each.end_byte)):
        while enclosing and enclosing[-1].end_byte <= node.start_byte:
            enclosing.pop()
        if not enclosing or enclosing[-1].id in containers:
            symbols.append(_symbol(node, source, len(enclosing)))
            enclosing.append(node)

    names = {source[node.start_byte : node.end_byte] for node in captures.get("reference", [])}
    doc = _docstring(root)
    described = " ".join([doc, *(f"{symbol.name} {symbol.doc}" for symbol in symbols)])
    references = sorted(name.decode(errors="replace") for name in names)
    return Outline(doc, symbols, references, sorted(stems(described)))


def _symbol(node: Node, source: bytes, depth: int) -> Symbol:
    outer = node
    while (parent := outer.parent) and parent.type in WRAPPERS and _wraps(parent, outer):
        outer = parent
    value = _field(node, "value", "right")
    body = (value or node).child_by_field_name("body")
    start = node.start_byte if outer.type == "decorated_definition" else outer.start_byte
    head = source[start : body.start_byte if body else node.end_byte][: LONGEST_SIGNATURE * 4]
    signature = head.decode(errors="ignore")
    if node.type == "function_definition" or node.type == "class_definition":
        # The grammar starts a Python body after any comments that open it.
        signature = re.split(r":\s*#[^\n]*(?:\n\s*#[^\n]*)*\s*$", signature)[0]
    elif not body:
        signature = re.split(r"\{\s*\n", signature)[0]
    first_row, comment = _preamble(outer)
    return Symbol(
        name=_text(_field(node, "name", "key", "property", "left", "type")).rpartition(".")[2][:80],
        signature=" ".join(signature.split()).rstrip(":;{ ")[:LONGEST_SIGNATURE],
        doc=(_docstring(body) if body and body.type == "block" else "") or comment,
        depth=depth,
        first_line=first_row + 1,
        last_line=_last_row(node) + 1,
    )


def _wraps(parent: Node, child: Node) -> bool:
    """Whether `parent` wraps only this definition, unlike a group such as Go's `type ( ... )`."""
    return parent.type == "decorated_definition" or (
        parent.named_child_count == 1 or parent.start_point[0] == child.start_point[0]
    )


def _preamble(node: Node) -> tuple[int, str]:
    """The row where the comments and annotations just above begin, and their first sentence."""
    row = node.start_point[0]
    comments: list[str] = []
    above = node.prev_named_sibling
    while above and _last_row(above) == row - 1:
        previous = above.prev_named_sibling
        if above.type.endswith("comment"):
            if previous and _last_row(previous) == above.start_point[0]:
                break  # It trails the line of code before.
            comments.append(_text(above))
        elif above.type not in ANNOTATIONS:
            break
        row, above = above.start_point[0], previous
    lines = "\n".join(reversed(comments)).split("\n")
    return row, _first_line([COMMENT_MARKS.sub("", line[:500]) for line in lines])


def _docstring(block: Node) -> str:
    first = next((child for child in block.named_children if child.type != "comment"), None)
    if not first or first.type != "expression_statement" or first.child(0).type != "string":
        return ""
    parts = [part for part in first.child(0).children if part.type == "string_content"]
    return _first_line(_text(parts[0]).split("\n")) if parts else ""


def _first_line(lines: list[str]) -> str:
    return next((line.strip() for line in lines if any(map(str.isalnum, line))), "")[:LONGEST_DOC]


def _last_row(node: Node) -> int:
    """The node's last row. A Rust line comment includes its newline, so it ends a row later."""
    row, column = node.end_point
    return row if column else row - 1


def _field(node: Node, *names: str) -> Node | None:
    return next(filter(None, map(node.child_by_field_name, names)), None)


def _text(node: Node | None) -> str:
    return (node.text or b"").decode(errors="replace") if node else ""


if __name__ == "__main__":
    serve_jobs(outline, CPU_SECONDS)
