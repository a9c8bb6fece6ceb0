"""YAML as a tree of text with line numbers.

PyYAML's own loaders guess types (`1.10` becomes 1.1, `no` false) and let a repeated key win,
so the tree is built from the parser's events.
"""

import re
from collections.abc import Iterator
from dataclasses import replace

import yaml

from apkg_tools.parsing.findings import Findings
from apkg_tools.parsing.nodes import MOST_VALUES, Node, child_key

MOST_CHARACTERS = 4 * 2**20
DEEPEST = 50

_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_STANDARD_TAG = re.compile(r"!|tag:yaml\.org,2002:(str|int|float|bool|null|seq|map|merge)")
_TEXT_TAGS = ("!", "tag:yaml.org,2002:str")
_NO_BREAK_SPACE = "there is a no-break space, as web pages have. Retype the spaces on this line."
_SYNTAX_FIXES = (
    (r"^ *\t", "a tab is used as indent. Indent with spaces."),
    (r"(^ *|[:-])\xa0", _NO_BREAK_SPACE),
    (r"^```", "this is a Markdown code fence. Remove the lines that start with ```."),
    (r"[:\[,-] *\* *($|[\],#])", 'a bare * is not text in YAML. Write "*", with the quotes.'),
    (r'"[^"]*\\[^"\\nt]', "a backslash is special inside double quotes. Use single quotes."),
)
_GENERAL_FIX = "Check the indent, and put quotes around text that holds any of : # , [ ] { }."


class _InvalidYaml(Exception):
    def __init__(self, message: str, line: int) -> None:
        super().__init__(message)
        self.line = line


def parse_yaml(text: str, findings: Findings, key: str = "") -> Node | None:
    """The document's tree, or None if the text can't be parsed. `findings` then says why."""
    builder = _TreeBuilder(text, findings)
    try:
        return builder.document(key)
    except _InvalidYaml as error:
        findings.error(key, str(error), error.line)
    except yaml.MarkedYAMLError as error:
        findings.error(key, *_explain(error, text.split("\n"), builder.in_brackets))
    except yaml.YAMLError:
        control = re.search(r"[\x00-\x08\x0b-\x1f\x7f-\x84\x86-\x9f\ufffe\uffff]", text)
        line = text.count("\n", 0, control.start()) + 1 if control else 1
        findings.error(key, "there is an invisible control character. Remove it.", line)
    return None


def _explain(error: yaml.MarkedYAMLError, lines: list[str], in_brackets: bool) -> tuple[str, int]:
    marks = [mark for mark in (error.problem_mark, error.context_mark) if mark]
    numbers = [min(mark.line + 1, len(lines)) for mark in marks] or [1]
    for pattern, fix in _SYNTAX_FIXES:
        if re.search(pattern, lines[numbers[0] - 1][:1000]):
            return fix, numbers[0]
    # After `key:` and a no-break space, the parser fails only on a later line.
    for number, line in enumerate(lines[: numbers[0]], 1):
        if re.match(r"[ \w-]*:\xa0", line):
            return _NO_BREAK_SPACE, number
    if _is_unfinished(error, lines, in_brackets):
        return f"not valid YAML: {error.problem} {error.context}. {_GENERAL_FIX}", numbers[-1]
    return f"not valid YAML: {error.problem}. {_GENERAL_FIX}", numbers[0]


def _is_unfinished(error: yaml.MarkedYAMLError, lines: list[str], in_brackets: bool) -> bool:
    """Whether a bracket, quote or key was left open, which the parser notices only further down."""
    start, end = error.context_mark, error.problem_mark
    if not (start and end and isinstance(error, yaml.scanner.ScannerError)):
        return in_brackets
    opener = lines[min(start.line, len(lines) - 1)][start.column : start.column + 1]
    return opener in ('"', "'") or (start.line < end.line and opener not in ("|", ">"))


class _TreeBuilder:
    def __init__(self, text: str, findings: Findings) -> None:
        self._events: Iterator[yaml.Event] = yaml.parse(text, Loader=_Loader)
        self._findings = findings
        self._anchors: dict[str, Node] = {}
        self._values = 0
        self._characters = 0
        self.in_brackets = False

    def document(self, key: str) -> Node:
        documents = [
            self._node(event, key, 0) for event in self._events if isinstance(event, yaml.NodeEvent)
        ]
        filled = [document for document in documents if not document.is_null]
        if len(filled) > 1:
            raise _InvalidYaml("a second document starts here. Remove its `---`.", filled[1].line)
        return filled[0] if filled else Node("", 1)

    def _node(self, event: yaml.Event, key: str, depth: int) -> Node:
        line = event.start_mark.line + 1 if event.start_mark else 0
        if isinstance(event, yaml.AliasEvent):
            return self._alias(event.anchor or "", depth, line)
        assert isinstance(event, yaml.ScalarEvent | yaml.CollectionStartEvent)
        if event.tag and not _STANDARD_TAG.fullmatch(event.tag):
            message = f"the tag {event.tag} is not supported. If it is text, put it in quotes."
            self._findings.error(key, message, line)
        if isinstance(event, yaml.ScalarEvent):
            self._count(event.value, depth, line)
            node = Node(event.value, line, bool(event.style) or event.tag in _TEXT_TAGS)
        else:
            self._count("", depth, line)
            read = self._list if isinstance(event, yaml.SequenceStartEvent) else self._mapping
            outer, self.in_brackets = self.in_brackets, bool(event.flow_style)
            node = Node(read(key, depth + 1), line)
            self.in_brackets = outer
        if event.anchor:
            self._anchors[event.anchor] = node
        return node

    def _children(self) -> Iterator[yaml.Event]:
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            yield event

    def _list(self, key: str, depth: int) -> list[Node]:
        return [self._node(event, f"{key}[{i}]", depth) for i, event in enumerate(self._children())]

    def _mapping(self, key: str, depth: int) -> dict[str, Node]:
        own: dict[str, Node] = {}
        merged: dict[str, Node] = {}
        for event in self._children():
            name = self._node(event, key, depth)
            if not isinstance(name.value, str):
                message = "a key must be text. Put quotes around a value that starts with { or [."
                raise _InvalidYaml(message, name.line)
            if re.search(r"(^|:)\xa0", name.value) and not name.quoted:
                raise _InvalidYaml(_NO_BREAK_SPACE, name.line)
            path = child_key(key, name.value)
            value = self._node(next(self._events), path, depth)
            if name.value == "<<" and not name.quoted:
                self._merge(value, merged, path)
            elif name.value in own:
                message = f"given twice, first on line {own[name.value].line}. Keep one."
                self._findings.error(path, message, name.line)
            else:
                own[name.value] = replace(value, line=name.line)
        return merged | own

    def _merge(self, node: Node, merged: dict[str, Node], key: str) -> None:
        for source in node.value if isinstance(node.value, list) else [node]:
            if not isinstance(source.value, dict):
                self._findings.error(key, "only mappings merge. Write `<<: *name`.", node.line)
                return
            for name, value in source.value.items():
                merged.setdefault(name, value)

    def _alias(self, anchor: str, depth: int, line: int) -> Node:
        if anchor not in self._anchors:
            raise _InvalidYaml(
                f"no &{anchor} is defined above. If *{anchor} is text, quote it.", line
            )
        self._count_copy(self._anchors[anchor], depth, line)
        return replace(self._anchors[anchor], line=line)

    def _count_copy(self, node: Node, depth: int, line: int) -> None:
        self._count(node.value if isinstance(node.value, str) else "", depth, line)
        if isinstance(node.value, dict):
            for name, child in node.value.items():
                self._count(name, depth + 1, line)
                self._count_copy(child, depth + 1, line)
        elif isinstance(node.value, list):
            for child in node.value:
                self._count_copy(child, depth + 1, line)

    def _count(self, text: str, depth: int, line: int) -> None:
        self._values += 1
        self._characters += len(text)
        if depth > DEEPEST:
            raise _InvalidYaml(f"nested more than {DEEPEST} levels deep. Flatten it.", line)
        if self._values > MOST_VALUES or self._characters > MOST_CHARACTERS:
            raise _InvalidYaml(
                f"more than {MOST_VALUES:,} values or {MOST_CHARACTERS:,} characters, with "
                "aliases expanded. Move bulky data into a file of its own.",
                line,
            )
