"""Reads a fleet file. Its config becomes the overrides that `config set` would be given."""

import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import yaml

from apkg_tools.errors import PackageError
from apkg_tools.manifest import Manifest
from apkg_tools.manifest.overrides import apply_overrides, read_grants, shape_at
from apkg_tools.parsing.findings import Findings
from apkg_tools.parsing.nodes import Node
from apkg_tools.parsing.scalars import AGENT_NAME, TEXT, VARIABLE_PATTERN
from apkg_tools.parsing.shapes import FreeForm, Key, ListOf, MapOf, Record, Scalar, Schema
from apkg_tools.parsing.text_files import read_text
from apkg_tools.parsing.yaml_tree import parse_yaml


@dataclass(frozen=True)
class Entry:
    package: str | None = None  # If None, the agent keeps the one that it has.
    config: dict[str, str] = field(default_factory=dict)
    secrets: list[str] | None = None  # If None, the agent keeps those that it has.


@dataclass(frozen=True)
class FleetFile:
    name: str | None
    agents: dict[str, Entry]


def read_fleet_file(path: Path, findings: Findings) -> FleetFile:
    """What could be read. `findings` has the errors, and the line of each key."""
    tree = parse_yaml(read_text(path, findings), findings)
    values = (tree and _FILE.read(tree, "", findings)) or {}
    agents = {name: Entry(**it) for name, it in values.get("agents", {}).items() if it is not None}
    return FleetFile(values.get("name"), agents)


class _Config:
    """Overrides by dotted key. `resources: {cpu: 1}` is the same as `resources.cpu: 1`."""

    def read(self, node: Node, key: str, findings: Findings) -> dict[str, str] | None:
        if not isinstance(node.value, dict):
            findings.error(key, "give `key: value` pairs, like {replicas: 2}.")
            return None
        overrides: dict[str, str] = {}
        for name, value in _flattened(node.value):
            try:
                if name in overrides:
                    raise PackageError(f"{name}: given twice. Keep one.")
                text = _as_text(name, value)
                apply_overrides(Manifest(name="any", version="0"), {name: text})
                read_grants({name: text})
                overrides[name] = text
            except PackageError as error:
                for problem in str(error).split("\n"):
                    findings.error(key, problem, value.line)
        return overrides

    def schema(self) -> Schema:
        return {"type": "object"}


def _flattened(children: dict[str, Node], prefix: str = "") -> Iterator[tuple[str, Node]]:
    for name, child in children.items():
        shape = shape_at((prefix + name).split("."), Findings(""))
        if isinstance(child.value, dict) and isinstance(shape, Record | MapOf):
            yield from _flattened(child.value, f"{prefix}{name}.")
        else:
            yield prefix + name, child


def _as_text(name: str, node: Node) -> str:
    """The text of an override that means what this node means in agent.yaml."""
    findings = Findings("")
    shape = shape_at(name.split("."), findings)
    if shape is None:
        raise PackageError(findings.errors[0])
    if node.is_null and not isinstance(shape, FreeForm):
        raise PackageError(f"{name}: has no value. Give one, or remove the key.")
    if isinstance(shape, Scalar):
        shape.read(node, name, findings)
        findings.raise_errors()
        return str(node.value)
    if isinstance(node.value, str) and not node.quoted:
        return node.value or "null"
    start = [yaml.StreamStartEvent(), yaml.DocumentStartEvent()]
    events = [*start, *_events(node), yaml.DocumentEndEvent(), yaml.StreamEndEvent()]
    return (
        str(yaml.emit(events, width=sys.maxsize, allow_unicode=True)).removeprefix("--- ").strip()
    )


def _events(node: Node) -> Iterator[yaml.Event]:
    """The node as YAML on one line. What was in quotes stays in quotes, and so stays text."""
    if isinstance(node.value, list):
        yield yaml.SequenceStartEvent(None, None, True, flow_style=True)
        for item in node.value:
            yield from _events(item)
        yield yaml.SequenceEndEvent()
    elif isinstance(node.value, dict):
        yield yaml.MappingStartEvent(None, None, True, flow_style=True)
        for name, child in node.value.items():
            yield from _events(Node(name, quoted=name == "<<" or Node(name).is_null))
            yield from _events(child)
        yield yaml.MappingEndEvent()
    else:
        style = '"' if node.quoted or not node.value.isprintable() else None
        text = "null" if node.is_null else node.value
        yield yaml.ScalarEvent(None, None, (True, True), text, style=style)


class _SecretNames:
    """No message quotes what it finds, which may be a secret's value."""

    def read(self, node: Node, key: str, findings: Findings) -> list[str] | None:
        names = ListOf(TEXT, "", re.compile(r"[^,\s]+").findall).read(node, key, Findings(""))
        if names is None or not all(re.fullmatch(VARIABLE_PATTERN, it or "") for it in names):
            fix = "The values come from this command's environment, or from `secret set`."
            findings.error(key, f"give only names, like [API_KEY]. {fix}")
            return None
        return list(dict.fromkeys(names))

    def schema(self) -> Schema:
        return {"type": "array", "items": {"type": "string"}}


def _filled(text: str) -> str:
    if not text.strip():
        raise ValueError("it is empty. Give a value, or remove the key.")
    return text.strip()


_FILLED = Scalar(_filled, {"type": "string"})
_ENTRY = Record(
    {
        "package": Key(_FILLED, "A package, a folder or a URL."),
        "config": Key(_Config(), "All of its overrides."),
        "secrets": Key(_SecretNames(), "The names of all of its secrets."),
    },
    shorthand="package",
    strict=True,
    hints=dict.fromkeys(
        ("replicas", "resources", "environment", "settings"), "It belongs under `config`."
    ),
)
_AGENTS = MapOf(_ENTRY, "{word-count: {package: ./word-count}}", AGENT_NAME)
_FILE = Record(
    {
        "name": Key(_FILLED, "What PAR knows this file by."),
        "agents": Key(_AGENTS, "Each agent, by name.", required="{}"),
    },
    strict=True,
)
