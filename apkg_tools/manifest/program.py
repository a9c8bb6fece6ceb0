"""The keys of an agent that is a program of its own: `command`, `mcp_server` and their options."""

from typing import Any

from apkg_tools.parsing.findings import Findings

Values = dict[str, Any]

# These name Python code for the worker to load, and beside a command the worker loads none.
_PYTHON_KEYS = ("entrypoint", "app", "http_server", "grpc", "rest", "workflow")
# A program's gRPC port is 10000 above its `port`, and no port is above 65535.
_HIGHEST_PORT_WITH_GRPC = 55535


def normalise_program(values: Values, findings: Findings) -> None:
    """Call it before the exports are normalised."""
    exports = {f"exports[{i}]": export or {} for i, export in enumerate(values.get("exports", []))}
    if "mcp_server" in values or findings.failed("mcp_server"):
        _check_mcp_server(values, findings)
        values.setdefault("workdir", "package")
    if "command" in values or findings.failed("command"):
        _check_command(values, exports, findings)
        values.setdefault("workdir", "package")
        return
    for key in ("port", "health"):
        if values.pop(key, None):
            findings.warn(key, "ignored without `command`. Remove it.")
    for key, export in exports.items():
        if export.pop("input_schema", None):
            fix = "A Python handler's schema comes from its type hints."
            findings.warn(f"{key}.input_schema", f"ignored without `command`. {fix}")


def _check_mcp_server(values: Values, findings: Findings) -> None:
    if not findings.failed("mcp_server") and not any(values["mcp_server"][:1]):
        findings.error("mcp_server", "names no program. Write it like [mcp-server-time].")
    for key in ("exports", "command", *_PYTHON_KEYS):
        if values.get(key):
            findings.error(
                key, "can't go with `mcp_server`, whose tools are the exports. Keep one."
            )


def _check_command(values: Values, exports: dict[str, Values], findings: Findings) -> None:
    if not findings.failed("command") and not any(values["command"][:1]):
        findings.error("command", "names no program. Write it like [node, server.js].")
    for key in _PYTHON_KEYS:
        if key in values:
            findings.error(key, "can't go with `command`, which serves everything. Keep one.")
    for key, export in exports.items():
        if ":" in export.get("handler", ""):
            fix = "Give the route that the program serves it at, like `path: /count`."
            findings.error(f"{key}.handler", f"with `command`, PAR loads no Python code. {fix}")
        if export.get("handler") == "grpc" and (values.get("port") or 0) > _HIGHEST_PORT_WITH_GRPC:
            fix = f"Use {_HIGHEST_PORT_WITH_GRPC} or less."
            findings.error("port", f"too high for {key}, whose gRPC port is 10000 above it. {fix}")
        if "input_schema" in export:
            check_schema(export["input_schema"], f"{key}.input_schema", findings)


def check_schema(schema: object, key: str, findings: Findings) -> None:
    # Imported here, as few manifests need it and it takes a tenth of a second.
    from jsonschema import Draft202012Validator, SchemaError
    from jsonschema.validators import validator_for

    if not isinstance(schema, dict) or not isinstance(schema.get("$schema", ""), str):
        findings.error(key, "give a JSON Schema, like {type: object, required: [text]}.")
        return
    try:
        validator_for(schema, Draft202012Validator).check_schema(schema)
    except SchemaError as error:
        place = ".".join(map(str, error.absolute_path)) or "its top"
        findings.error(key, f"not a JSON Schema. At {place}: {error.message[:200]}.")
