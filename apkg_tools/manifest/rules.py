"""Rules that span several keys of a manifest."""

from apkg_tools.manifest.surfaces import WORKFLOW_EXPORT, Values
from apkg_tools.parsing.findings import Findings, suggest

_SURFACES = (
    *("exports", "entrypoint", "app", "http_server", "grpc", "rest", "ui", "workflow"),
    *("command", "mcp_server"),
)


def check_rules(values: Values, findings: Findings) -> None:
    if not any(values.get(key) for key in _SURFACES) and not findings.failed(*_SURFACES):
        fix = "Add `exports: [{name: count, handler: main:count}]`, an `app` or a `command`."
        findings.error("exports", f"the agent serves nothing. {fix}")
    if not values.get("network", True):
        _check_no_network(values, findings)
    if not findings.failed("exports", "entrypoint", "workflow"):
        _check_triggers(values, findings)
        if values.get("chat") and "mcp_server" not in values:
            _check_chat(values, findings)


def _check_chat(values: Values, findings: Findings) -> None:
    name, exports = values["chat"], {export["name"]: export for export in values["exports"]}
    if name not in exports:
        fix = suggest(name, exports, "Name one of the agent's `exports`.")
        findings.error("chat", f"there is no export {name!r}. {fix}")
    elif exports[name].get("internal") or exports[name].get("kind") == "grpc":
        fix = "Name one that is neither internal nor a gRPC service."
        findings.error("chat", f"clients can't call {name!r} over HTTP. {fix}")


def _check_no_network(values: Values, findings: Findings) -> None:
    if values.get("model") is True:
        findings.error("network", "`model: true` needs the network. Write `model: gateway`.")
    if any("://" in (callee or "") for callee in values.get("calls", [])):
        findings.error("network", "a URL in `calls` needs the network. Remove one of the two.")


def _check_triggers(values: Values, findings: Findings) -> None:
    names = {export["name"] for export in values["exports"]}
    is_known = "mcp_server" not in values  # Its worker checks them, once it has the tools.
    for key in ("schedules", "subscriptions"):
        for index, trigger in enumerate(values.get(key, [])):
            name = (trigger or {}).get("export")
            if is_known and name and name not in names:
                known = () if findings.full else names
                fix = suggest(name, known, "Name one of the agent's `exports`.")
                findings.error(f"{key}[{index}].export", f"there is no export {name!r}. {fix}")
    mode = values.get("mode")
    if mode == "scheduled" and not values.get("schedules") and not findings.failed("schedules"):
        findings.error("mode", "nothing is scheduled. Add `schedules`, or remove this key.")
    if is_known and mode == "autonomous" and WORKFLOW_EXPORT not in names:
        findings.error("mode", "autonomous cycles the export `run`. Add it, or a `workflow`.")
