"""Makes an export's input, as JSON, from a message's data and text."""

from collections.abc import Collection, Sequence

from pydantic_core import to_json

from par_supervisor.bodies.json_text import check, compact
from par_supervisor.bodies.outline import batches, kind_of, load
from par_wire.errors import AgentError
from par_wire.schemas import Schema, is_string


def text_parameter(schema: Schema, given: Collection[str] = ()) -> str | None:
    """The one required parameter that is missing; with none missing, the only string."""
    properties = schema.get("properties", {})
    candidates = [name for name in schema.get("required", []) if name not in given] or [
        name for name, field in properties.items() if is_string(field) and name not in given
    ]
    lone = len(candidates) == 1 and is_string(properties.get(candidates[0]))
    return candidates[0] if lone else None


def build_input(data: bytes | None, texts: Sequence[bytes], export: str, schema: Schema) -> bytes:
    """ValueError if the data is not JSON."""
    if data is not None:
        check(data)
    value = {} if data is None else load(data)
    if not texts:
        return compact(value)
    text = to_json(b"\n".join(texts).decode())
    if is_string(schema) and data is None:
        return text
    if kind_of(value) is dict:
        known = {*schema.get("properties", {}), *schema.get("required", [])}
        given = {name for batch in batches(value) for name in known.intersection(batch)}
        if name := text_parameter(schema, given):
            others = memoryview(compact(value))[1:-1]
            return b"".join(
                (b"{", others, b"," if others else b"", to_json(name), b":", text, b"}")
            )
    fields = ", ".join(schema.get("properties", {}))[:500]
    raise AgentError(
        "invalid_input",
        f"{export} has no lone string parameter for the text. Send its input as one data part"
        + (f", with the fields: {fields}." if fields else "."),
    )
