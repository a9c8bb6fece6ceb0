"""Describes exports in an OpenAPI document."""

import copy
from collections.abc import Iterable, Mapping
from typing import Any

ERROR_SCHEMA = {
    "type": "object",
    "required": ["error"],
    "properties": {
        "error": {
            "type": "object",
            "required": ["code", "message", "details", "request_id"],
            "properties": {
                "code": {"type": "string"},
                "message": {"type": "string"},
                "details": {},
                "request_id": {"type": "string"},
            },
        }
    },
}


def with_exports(base: dict[str, Any], exports: Iterable[Mapping[str, Any]]) -> dict[str, Any]:
    document = copy.deepcopy(base)
    components = document.setdefault("components", {})
    schemas = components.setdefault("schemas", {})
    components.setdefault("securitySchemes", {})["par"] = {"type": "http", "scheme": "bearer"}
    paths = document.setdefault("paths", {})
    for export in exports:
        if export["internal"]:
            continue
        name = export["name"]
        given = _hoisted(export["input_schema"], f"{name}.input.", schemas)
        returned = _hoisted(export["output_schema"], f"{name}.output.", schemas)
        media = "text/event-stream" if export["streaming"] else "application/json"
        paths[f"/exports/{name}"] = {
            "post": {
                "operationId": f"export_{name}",
                "summary": name,
                "description": export["description"],
                "tags": ["exports"],
                "security": [{}, {"par": []}],
                "requestBody": {"content": {"application/json": {"schema": given}}},
                "responses": {
                    "200": {"description": "The result", "content": {media: {"schema": returned}}},
                    "default": {
                        "description": "An error",
                        "content": {"application/json": {"schema": ERROR_SCHEMA}},
                    },
                },
            }
        }
    return document


def _hoisted(schema: Mapping[str, Any], prefix: str, schemas: dict[str, Any]) -> Any:
    """Move `$defs` to the components, since references there start from the document's root."""

    def rebased(node: Any) -> Any:
        if isinstance(node, dict):
            return {key: rebased(value) for key, value in node.items()}
        if isinstance(node, list):
            return [rebased(item) for item in node]
        if isinstance(node, str) and node.startswith("#/$defs/"):
            return f"#/components/schemas/{prefix}{node.removeprefix('#/$defs/')}"
        return node

    moved = rebased(dict(schema))
    for name, definition in moved.pop("$defs", {}).items():
        schemas[prefix + name] = definition
    return moved
