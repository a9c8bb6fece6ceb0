"""What is particular to packages made by `pixell build`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from apkg_tools.parsing.findings import Findings
from apkg_tools.parsing.nodes import Node
from apkg_tools.parsing.scalars import RESERVED_AGENT_NAMES, as_dns_label
from apkg_tools.parsing.shapes import FreeForm, Key

_DESCRIPTIVE = ("display_name", "author", "license", "capabilities", "runtime")
_NOT_SERVED = {
    "a2a": "PAR does not start this A2A server. Offer its functions as `exports`.",
    "mcp": "PAR does not read this MCP configuration. Connect from the agent's own code.",
    "permissions": "PAR grants no Pixell permissions. Pass credentials as `secrets`.",
    "data_access": "PAR offers no Pixell data access. Pass credentials as `secrets`.",
    "plan_mode": "PAR does not drive plan mode; only the agent's own routes can.",
    "translation": "PAR does not translate; only the agent's own code can.",
    "ui_spec_version": "PAR renders no UI specs; it serves only the files in `ui.path`.",
    "required_ui_capabilities": "PAR renders no UI specs; it serves only the files in `ui.path`.",
}

PIXELL_KEYS = {
    **{name: Key(FreeForm(), "Descriptive only.") for name in _DESCRIPTIVE},
    **{name: Key(FreeForm(), f"From Pixell. {why}") for name, why in _NOT_SERVED.items()},
}


def made_by_pixell(folder: Path) -> bool:
    return (folder / ".pixell" / "package.json").is_file()


def normalise_name(document: Node, findings: Findings) -> None:
    """Makes the name a DNS label. Pixell allows names that are longer, or end in a hyphen."""
    if not isinstance(document.value, dict) or "name" not in document.value:
        return
    node = document.value["name"]
    if not isinstance(node.value, str) or not (label := as_dns_label(node.value)):
        return
    if label in RESERVED_AGENT_NAMES:
        label += "-agent"
    if label != node.value:
        findings.warn("name", f"PAR can't use {node.value!r}; the agent is {label}.", node.line)
        document.value["name"] = Node(label, node.line)


def warn_about_unserved_parts(values: Mapping[str, Any], findings: Findings) -> None:
    for name, why in _NOT_SERVED.items():
        part = values.get(name)
        switches = (part.get("enabled"), part.get("supported")) if isinstance(part, dict) else ()
        if part and False not in switches:
            findings.warn(name, why)
    runtime = values.get("runtime", "python")
    is_python = isinstance(runtime, dict) and "python" in runtime
    if not is_python and not str(runtime).lower().startswith("python"):
        findings.warn("runtime", f"PAR runs only Python, not {runtime}. Give Python handlers.")
