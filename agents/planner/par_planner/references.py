"""References to earlier results, such as `{{find.sources.0.url}}`."""

import json
import re
from collections.abc import Callable
from typing import Any

Schema = dict[str, Any]

# The groups are the result's name, and the path into it with a dot before each part.
REFERENCE = re.compile(r"\{\{([\w-]+)((?:\.[\w-]+)*)\}\}")


def references_in(value: Any) -> list[re.Match[str]]:
    found: list[re.Match[str]] = []
    map_strings(value, lambda text: found.extend(REFERENCE.finditer(text)))
    return found


def map_strings(value: Any, change: Callable[[str], Any]) -> Any:
    if isinstance(value, dict):
        return {key: map_strings(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [map_strings(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def schema_at(root: Schema, path: str) -> Schema:
    """The schema of that part of an output, or {} if unknown. Raises LookupError if it has none."""
    schema = _followed(root, root)
    for part in path.split(".")[1:]:
        fields, kind = schema.get("properties", {}), schema.get("type")
        if part in fields:
            inner = fields[part]
        elif kind == "array" and part.isdecimal():
            inner = schema.get("items")
        elif fields and not schema.get("additionalProperties"):
            raise LookupError(f"there is no {part!r}, only {', '.join(fields)}")
        elif isinstance(kind, str) and kind != "object":
            raise LookupError(f"there is no {part!r} in a value of type {kind}")
        else:
            inner = schema.get("additionalProperties")
        schema = _followed(inner, root)
    return schema


def _followed(schema: Any, root: Schema) -> Schema:
    if isinstance(schema, dict) and "$ref" in schema:
        schema = root.get("$defs", {}).get(str(schema["$ref"]).removeprefix("#/$defs/"))
    return schema if isinstance(schema, dict) else {}
