"""Normalises the keys that say what an agent serves (its surfaces): exports, app, ui and so on."""

from typing import Any

from apkg_tools.manifest.program import normalise_program
from apkg_tools.parsing.findings import Findings

Values = dict[str, Any]

ENTRYPOINT_EXPORT = "invoke"
WORKFLOW_EXPORT = "run"
_ADDRESS_OF = {"http": ("path", "/count"), "grpc": ("service", "shop.v1.Orders")}


def normalise_surfaces(values: Values, findings: Findings) -> dict[str, str]:
    """Rewrites `values` to fit the model. Returns each `module:name` by the key that holds it."""
    normalise_program(values, findings)
    has_command = "command" in values or findings.failed("command")
    references: dict[str, str] = {
        key: values[key] for key in ("entrypoint", "app", "http_server", "grpc") if key in values
    }
    entrypoint = values.get("entrypoint")
    listed = {
        f"exports[{index}]": export
        for index, export in enumerate(values.get("exports", []))
        if export is not None
    }
    for key, export in listed.items():
        _normalise_export(export, key, has_command, findings)
        if "handler" in export:
            references[f"{key}.handler"] = export["handler"]
        elif "kind" in export and not (has_command or entrypoint or findings.failed("entrypoint")):
            fix = "Add a `command` or `entrypoint: main:main`, or give a module:function here."
            findings.error(f"{key}.handler", f"no entrypoint serves this export. {fix}")

    values["exports"] = list(listed.values())
    taken = {}
    if "workflow" in values:
        taken[WORKFLOW_EXPORT] = "`workflow`"
        values["exports"].append({"name": WORKFLOW_EXPORT, "kind": "workflow"})
    if entrypoint and any("kind" in export for export in listed.values()):
        values["main"] = entrypoint
    elif entrypoint:
        taken[ENTRYPOINT_EXPORT] = "`entrypoint`"
        export = {"name": ENTRYPOINT_EXPORT, "handler": entrypoint, "whole_body": True}
        values["exports"].insert(0, export)
    _check_names(listed, taken, findings)

    _normalise_app(values, findings)
    values["ui"] = values.get("ui", {}).get("path")
    values["rest"] = _rest_reference(values.get("rest", {}).get("entry"), entrypoint, findings)
    if values["rest"]:
        references["rest.entry"] = values["rest"]
    return references


def _normalise_export(export: Values, key: str, has_command: bool, findings: Findings) -> None:
    if export.get("handler") in _ADDRESS_OF:
        export["kind"] = export.pop("handler")
    elif "handler" not in export and not findings.failed(f"{key}.handler", f"{key}.path"):
        if "path" in export:
            export["kind"] = "http"
        elif has_command:
            findings.error(f"{key}.path", "missing. Add `path: /count`.")
        else:
            findings.error(f"{key}.handler", "missing. Add `handler: main:count`.")
    if export.get("durable") and "kind" in export:
        fix = "Give a Python `handler`, or remove it."
        findings.error(f"{key}.durable", f"PAR can't store the steps of a program's route. {fix}")
    for kind, (address, example) in _ADDRESS_OF.items():
        if export.get("kind") != kind and export.pop(address, None):
            findings.warn(f"{key}.{address}", f"ignored without `handler: {kind}`. Remove it.")
        elif export.get("kind") == kind and address not in export and not findings.failed(key):
            findings.error(key, f"`handler: {kind}` needs a {address}. Add `{address}: {example}`.")


def _check_names(exports: dict[str, Values], taken: dict[str, str], findings: Findings) -> None:
    for key, export in exports.items():
        name = export.get("name")
        if name in taken:
            findings.error(f"{key}.name", f"{name!r} is taken by {taken[name]}. Rename it.")
        elif name:
            taken[name] = f"the export on line {findings.lines[key]}"


def _normalise_app(values: Values, findings: Findings) -> None:
    other_name = values.get("http_server")
    if other_name and values.setdefault("app", other_name) != other_name:
        findings.error("http_server", "means the same as `app`, but differs. Keep one.")
    if "main" in values and "app" in values:
        key = "http_server" if other_name else "app"
        findings.error(key, "the entrypoint serves HTTP already. Have it return the app.")


def _rest_reference(entry: str | None, entrypoint: str | None, findings: Findings) -> str | None:
    if entry is None or ":" in entry:
        return entry
    if entrypoint:  # a bare function lives in the entrypoint's module
        return f"{entrypoint.partition(':')[0]}:{entry}"
    findings.error("rest.entry", f"{entry!r} names no module. Write it like main:{entry}.")
    return None
