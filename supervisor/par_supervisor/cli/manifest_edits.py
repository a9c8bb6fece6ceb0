"""Changes to the text of an agent.yaml that leave every other value as it was typed."""

import re

import yaml

# With any of these, an agent acts by itself.
_UNATTENDED = ("schedules", "subscriptions", "mode", "resume", "replicas", "idle_timeout")
_TEXT = "tag:yaml.org,2002:str"


def for_trial(text: str, name: str) -> str:
    """The manifest renamed, with nothing that makes it act by itself, and no export internal."""
    root = yaml.compose(text, yaml.SafeLoader)
    assert root is not None  # The manifest has been read.
    _drop(root, "name", *_UNATTENDED)
    root.value.insert(0, (yaml.ScalarNode(_TEXT, "name"), yaml.ScalarNode(_TEXT, name)))
    if isinstance(exports := _child(root, "exports"), yaml.SequenceNode):
        for export in exports.value:
            _drop(export, "internal")
    return str(yaml.serialize(root, allow_unicode=True))


def next_version(version: str) -> str:
    """1.2.3 becomes 1.2.4, 1.2 becomes 1.2.1, and 2.0-rc1 becomes 2.0-rc2."""
    if re.fullmatch(r"\d+(\.\d+)?", version) or not version[-1].isdigit():
        return f"{version}.1"
    return re.sub(r"\d+$", lambda found: str(int(found[0]) + 1), version)


def with_version(text: str, version: str) -> str:
    root = yaml.compose(text, yaml.SafeLoader)
    node = _child(_child(root, "metadata"), "version") or _child(root, "version")
    assert node is not None  # The manifest has been deployed.
    quote = style if (style := getattr(node, "style", None)) in ("'", '"') else ""
    return f"{text[: node.start_mark.index]}{quote}{version}{quote}{text[node.end_mark.index :]}"


def _child(node: yaml.Node | None, key: str) -> yaml.Node | None:
    pairs = node.value if isinstance(node, yaml.MappingNode) else []
    return next((value for name, value in pairs if name.value == key), None)


def _drop(node: yaml.Node, *keys: str) -> None:
    if isinstance(node, yaml.MappingNode):
        node.value = [pair for pair in node.value if pair[0].value not in keys]
