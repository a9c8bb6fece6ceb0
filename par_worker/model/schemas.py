"""Asking for JSON that fits a schema."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from par_worker.model.types import Message


def is_closed(schema: object) -> bool:
    """Whether every object requires all its fields and allows no other, as strict modes demand."""
    if isinstance(schema, list):
        return all(map(is_closed, schema))
    if not isinstance(schema, Mapping):
        return True
    if schema.get("type") == "object" and (
        schema.get("additionalProperties") is not False
        or set(schema.get("required", ())) != set(schema.get("properties", ()))
    ):
        return False
    return all(map(is_closed, schema.values()))


def with_schema_instruction(
    messages: Sequence[Message], schema: Mapping[str, Any]
) -> list[Message]:
    """Puts the schema in the first system message, as many chat templates accept only one."""
    compact = json.dumps(schema, separators=(",", ":"))
    instruction = f"Answer with JSON only, matching this JSON Schema: {compact}"
    first, *rest = messages
    if first["role"] == "system" and isinstance(first.get("content"), str):
        return [{**first, "content": f"{first['content']}\n\n{instruction}"}, *rest]
    return [{"role": "system", "content": instruction}, *messages]
