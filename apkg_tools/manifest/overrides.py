"""Applies an operator's overrides, such as `resources.memory=1GB`, to a manifest."""

from collections.abc import Mapping
from typing import Any

from apkg_tools.errors import PackageError
from apkg_tools.manifest import Manifest
from apkg_tools.manifest.environment import usable_variables
from apkg_tools.manifest.grants import GRANTS, Grants
from apkg_tools.manifest.keys import MANIFEST
from apkg_tools.manifest.surfaces import Values
from apkg_tools.parsing.findings import Findings, suggest
from apkg_tools.parsing.nodes import Node
from apkg_tools.parsing.requirements import requirement_name, without_repeats
from apkg_tools.parsing.shapes import FreeForm, ListOf, MapOf, Record, Scalar, Shape
from apkg_tools.parsing.yaml_tree import DEEPEST, parse_yaml

OVERRIDABLE = (
    "environment",
    "resources",
    "replicas",
    "idle_timeout",
    "timeout",
    "cycle_pause",
    "network",
    "calls",
    "installs",
    "model",
    "budget",
    "dependencies",
    "settings",
)
_SETTABLE = {**{name: MANIFEST.keys[name] for name in OVERRIDABLE}, **GRANTS.keys}


def apply_overrides(manifest: Manifest, overrides: Mapping[str, str]) -> Manifest:
    """A new manifest. `dependencies` adds to the package's, replacing those of the same name."""
    return Manifest.model_validate(_overridden(manifest.model_dump(), overrides))


def read_grants(overrides: Mapping[str, str]) -> Grants:
    """The overrides that are no keys of a manifest."""
    own = {key: text for key, text in overrides.items() if key.split(".")[0] in GRANTS.keys}
    return Grants.model_validate(_overridden({}, own))


def _overridden(values: Values, overrides: Mapping[str, str]) -> Values:
    findings = Findings("")
    # Shorter keys first, so that `settings.a.b` refines `settings.a` in any order given.
    for key in sorted(overrides, key=lambda key: (key.count("."), key)):
        for path, value in _read(key, overrides[key], findings):
            _apply(values, path, value, findings)
    # Warnings count as errors here, because the operator can correct an override at once.
    if problems := findings.errors + findings.warnings:
        raise PackageError("\n".join(problems))
    return values


def _read(key: str, text: str, findings: Findings) -> list[tuple[list[str], Any]]:
    """The changes one override makes. A whole mapping changes only the keys it names."""
    try:
        (key + text).encode()
    except UnicodeEncodeError:
        findings.error(key, "this is not valid UTF-8. Type it again.")
        return []
    path = key.split(".")
    shape = shape_at(path, findings)
    node = _node(text, shape, key, findings) if shape else None
    if shape is None or node is None:
        return []
    if isinstance(shape, Record) and isinstance(node.value, dict):
        # Read each key by itself. Record.read drops `unlimited` (None), which must lift a limit.
        return [
            ([*path, name], inner.read(child, f"{key}.{name}", findings))
            for name, child in node.value.items()
            if (inner := shape_at([*path, name], findings))
        ]
    value = shape.read(node, key, findings)
    if findings.failed(key):
        return []
    if isinstance(shape, MapOf):
        return [([*path, name], item) for name, item in value.items()]
    return [(path, value)]


def shape_at(path: list[str], findings: Findings) -> Shape | None:
    """The shape of the value at this path, or None if an operator can't set it."""
    key = ".".join(path)
    if path[0] not in _SETTABLE:
        options = f"Set one of: {', '.join(_SETTABLE)}."
        fix = MANIFEST.hints.get(path[0]) or suggest(path[0], _SETTABLE, options)
        findings.error(key, f"can't be overridden. {fix}")
        return None
    if "" in path or len(path) > DEEPEST:
        findings.error(key, f"not a key. Join up to {DEEPEST} names with single dots.")
        return None
    shape = _SETTABLE[path[0]].shape
    for depth, name in enumerate(path[1:], 1):
        if isinstance(shape, Record):
            if name not in shape.keys:
                fix = suggest(name, shape.keys, f"Set one of: {', '.join(shape.keys)}.")
                findings.error(key, f"unknown key. {fix}")
                return None
            shape = shape.keys[name].shape
        elif isinstance(shape, MapOf):
            if shape.name and not shape.name.read(Node(name), key, findings):
                return None
            shape = shape.value
        elif not isinstance(shape, FreeForm):
            findings.error(key, f"unknown key. Set {'.'.join(path[:depth])} as a whole.")
            return None
    return shape


def _node(text: str, shape: Shape, key: str, findings: Findings) -> Node | None:
    """Parses a value as YAML only if it is in brackets or quotes, so `a: b # c` stays text."""
    typed = text.strip()
    if isinstance(shape, Scalar):
        return Node(text)
    if isinstance(shape, ListOf) and typed in ("[*]", "none"):
        return Node("*" if typed == "[*]" else "")
    in_quotes = len(typed) > 1 and typed[0] == typed[-1] and typed[0] in "\"'"
    if in_quotes or typed.startswith(("{", "[")):
        return parse_yaml(typed, findings, key)
    return Node(text, quoted=not text)


def _apply(values: Values, path: list[str], value: Any, findings: Findings) -> None:
    if path == ["dependencies"]:
        replaced = {requirement_name(requirement) for requirement in value}
        kept = [old for old in values["dependencies"] if requirement_name(old) not in replaced]
        value = without_repeats(kept + value)
    elif path[0] == "environment":
        usable_variables({path[1]: value}, "environment.", findings)
    elif path[0] == "settings":
        # A mode's settings are merged over the plain ones, and would hide the override.
        for mode in values["modes"].values():
            if path[1] in mode:
                _set(mode, path[1:], value, findings=None)
    _set(values, path, value, findings)


def _set(values: Values, path: list[str], value: Any, findings: Findings | None) -> None:
    for depth, name in enumerate(path[:-1], 1):
        if values.get(name) is None:
            values[name] = {}
        if not isinstance(values[name], dict):
            if findings:
                parent = ".".join(path[:depth])
                findings.error(".".join(path), f"{parent} is not a mapping. Set it as a whole.")
            return
        values = values[name]
    values[path[-1]] = value
