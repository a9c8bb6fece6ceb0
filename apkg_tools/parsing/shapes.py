"""The shapes a YAML value can have. Each reads a value, and describes itself in JSON Schema."""

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any, Protocol

from apkg_tools.parsing.findings import Findings, suggest
from apkg_tools.parsing.nodes import MOST_VALUES, Node, child_key

Schema = dict[str, Any]

_BOOLEANS = {
    **dict.fromkeys(("true", "True", "TRUE"), True),
    **dict.fromkeys(("false", "False", "FALSE"), False),
}
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,99}")
_FRACTION = re.compile(r"-?(0|[1-9][0-9]*)\.(0|[0-9]*[1-9])")
_EXPONENT = re.compile(r"-?[1-9](\.[0-9]+)?e[+-][0-9]+")


class Shape(Protocol):
    def read(self, node: Node, key: str, findings: Findings) -> Any:
        """The plain value. A wrong one is reported to `findings`, and gives None."""

    def schema(self) -> Schema: ...


@dataclass(frozen=True)
class Scalar:
    """One value. `parse` converts its text or raises ValueError, and `format` is the reverse."""

    parse: Callable[[str], Any]
    json_schema: Schema
    format: Callable[[Any], str] = lambda value: "" if value is None else str(value)

    def read(self, node: Node, key: str, findings: Findings) -> Any:
        if not isinstance(node.value, str):
            fix = "Give one value; if this is text, put it in quotes."
            findings.error(key, f"found {_describe(node)}. {fix}")
            return None
        try:
            return self.parse(node.value)
        except ValueError as error:
            findings.error(key, str(error))
            return None

    def schema(self) -> Schema:
        return self.json_schema


@dataclass(frozen=True)
class ListOf:
    """A list. With `split`, plain text is accepted too, and split into the items."""

    item: Shape
    example: str
    split: Callable[[str], list[str]] | None = None

    def read(self, node: Node, key: str, findings: Findings) -> list[Any] | None:
        items = node.value
        if isinstance(items, str) and self.split:
            if len(parts := self.split(items)) > MOST_VALUES:
                findings.error(key, f"more than {MOST_VALUES:,} items. Shorten the list.")
                return None
            items = [Node(part, node.line) for part in parts]
        if not isinstance(items, list):
            findings.error(key, f"found {_describe(node)}. Give a list, like {self.example}.")
            return None
        findings.lines.update({f"{key}[{i}]": item.line for i, item in enumerate(items)})
        return [self.item.read(item, f"{key}[{i}]", findings) for i, item in enumerate(items)]

    def schema(self) -> Schema:
        return {"type": ["array", "string"] if self.split else "array", "items": self.item.schema()}


@dataclass(frozen=True)
class MapOf:
    """A mapping whose keys the user chooses."""

    value: Shape
    example: str
    name: Scalar | None = None

    def read(self, node: Node, key: str, findings: Findings) -> dict[str, Any] | None:
        if not isinstance(node.value, dict):
            findings.error(key, f"found {_describe(node)}. Give a mapping, like {self.example}.")
            return None
        values = {}
        for name, child in node.value.items():
            path = child_key(key, name)
            findings.lines[path] = child.line
            if self.name is None or self.name.read(Node(name), path, findings):
                values[name] = self.value.read(child, path, findings)
        return values

    def schema(self) -> Schema:
        names = {"propertyNames": self.name.schema()} if self.name else {}
        return {"type": "object", "additionalProperties": self.value.schema(), **names}


@dataclass(frozen=True)
class Key:
    shape: Shape
    description: str
    required: str = ""  # an example value, if the key must be there
    restricts: bool = False  # whether to misspell it would leave an agent less restricted


@dataclass(frozen=True)
class Record:
    """A mapping with known keys. A key with no value counts as absent."""

    keys: Mapping[str, Key]
    shorthand: str | None = None  # plain text in place of the mapping is this key's value
    open: bool = False  # whether unknown keys pass without a warning
    strict: bool = False  # whether unknown keys are errors, and not warnings
    hints: Mapping[str, str] = field(default_factory=dict)  # advice for common wrong keys

    def read(self, node: Node, key: str, findings: Findings) -> dict[str, Any] | None:
        children = node.value
        if isinstance(children, str) and self.shorthand:
            children = {self.shorthand: node}
        if not isinstance(children, dict):
            names = ", ".join(list(self.keys)[:3])
            fix = f"Give `key: value` pairs such as {names}, with a space after each colon."
            findings.error(key, f"found {_describe(node)}. {fix}", node.line)
            return None
        values = {}
        for name, child in children.items():
            path = child_key(key, name)
            findings.lines[path] = child.line
            if name not in self.keys:
                self._report_unknown(name, child, path, findings)
            elif not child.is_null:
                values[name] = self.keys[name].shape.read(child, path, findings)
        for name, known in self.keys.items():
            if known.required and name not in values:
                fix = f"Add `{name}: {known.required}`."
                findings.error(child_key(key, name), f"missing. {fix}")
        return {name: value for name, value in values.items() if value is not None}

    def _report_unknown(self, name: str, child: Node, path: str, findings: Findings) -> None:
        # Inside braces, YAML reads `{a: 200,000}` and `{a:1}` as having a key with no value.
        if child.is_null and name[:1].isdigit():
            findings.error(path, "a comma split a number. Write it like 200000 or 0.25.")
        elif child.is_null and name.partition(":")[0] in self.keys:
            findings.error(path, f"put a space after `{name.partition(':')[0]}:`.")
        elif not (self.open or name.startswith("x-")):
            known = () if findings.full else self.keys
            fix = self.hints.get(name) or suggest(name, known, "Remove it, or prefix it `x-`.")
            if self.strict:
                findings.error(path, f"unknown key. {fix}")
            else:
                findings.warn(path, f"unknown key, ignored. {fix}")
                findings.ignored_keys.append((path, name, self.keys))

    def schema(self) -> Schema:
        required = [name for name, key in self.keys.items() if key.required]
        return {
            "type": ["object", "string"] if self.shorthand else "object",
            "properties": {name: _key_schema(key) for name, key in self.keys.items()},
            **({"required": required} if required else {}),
            "patternProperties": {"^x-": {}},
            "additionalProperties": self.open,
        }


class FreeForm:
    """Any JSON value. Text becomes a number only if writing that number gives the text back."""

    def read(self, node: Node, key: str, findings: Findings) -> Any:
        if isinstance(node.value, dict):
            return {name: self.read(child, key, findings) for name, child in node.value.items()}
        if isinstance(node.value, list):
            return [self.read(child, key, findings) for child in node.value]
        if node.is_null:
            return None
        return node.value if node.quoted else _typed(node.value)

    def schema(self) -> Schema:
        return {}


def _typed(text: str) -> bool | int | float | str:
    if text in _BOOLEANS:
        return _BOOLEANS[text]
    if _INTEGER.fullmatch(text):
        return int(text)
    if _FRACTION.fullmatch(text) and math.isfinite(number := float(text)):
        return number if Decimal(repr(number)) == Decimal(text) else text
    return float(text) if _EXPONENT.fullmatch(text) and repr(float(text)) == text else text


def _key_schema(key: Key) -> Schema:
    schema = {"description": key.description, **key.shape.schema()}
    if "type" in schema and not key.required:
        types = schema["type"]
        schema["type"] = sorted({*([types] if isinstance(types, str) else types), "null"})
    if "enum" in schema and not key.required:
        schema["enum"] = [*schema["enum"], None]
    return schema


def _describe(node: Node) -> str:
    if isinstance(node.value, str):
        return f"the text {node.value[:60]!r}" if node.value else "nothing"
    return "a list" if isinstance(node.value, list) else "a mapping"
