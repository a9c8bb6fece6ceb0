"""Widens the schema of a handler's result to all that the handler may really return.

MCP clients check a result against it, and throw away one that doesn't fit.
"""

from typing import Any

# Pydantic names these formats, but writes values that a strict checker refuses: a time with no
# zone, a duration with a fraction or a sign, a URL with a character such as `|`.
_LOOSE_FORMATS = ("date-time", "time", "duration", "uri")
_HOLD_SCHEMAS = (
    "items",
    "prefixItems",
    "additionalProperties",
    "propertyNames",
    "anyOf",
    "oneOf",
    "allOf",
)
_HOLD_NAMED_SCHEMAS = ("properties", "patternProperties", "$defs")


def widened(schema: Any) -> Any:
    if isinstance(schema, list):
        return [widened(each) for each in schema]
    if not isinstance(schema, dict):
        return schema
    wide = dict(schema)
    if wide.get("format") in _LOOSE_FORMATS:
        del wide["format"]
    if wide.get("type") == "number":  # NaN and the infinities are written as null.
        wide["type"] = ["number", "null"]
    for keyword, inner in schema.items():
        if keyword in _HOLD_SCHEMAS:
            wide[keyword] = widened(inner)
        elif keyword in _HOLD_NAMED_SCHEMAS and isinstance(inner, dict):
            wide[keyword] = {name: widened(each) for name, each in inner.items()}
    return wide
