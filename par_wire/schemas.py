"""Reads the JSON Schemas that agents report. One agent's odd schema must not break a listing."""

import json
from typing import Any

Schema = dict[str, Any]
# A tool takes an object, so any other input goes in this field of one.
INPUT = "input"


def root_of(schema: Any) -> Schema:
    """A model that contains itself has only a `$ref` at its root; this puts the model there."""
    if not isinstance(schema, dict):
        return {}
    name = str(schema.get("$ref")).removeprefix("#/$defs/")
    match schema:
        case {"$ref": str(), "$defs": dict(models)} if isinstance(models.get(name), dict):
            schema = {**models[name], "$defs": models}
    match schema.get("properties", {}), schema.get("required", []):
        case dict(properties), list(required):
            sound = all(isinstance(field, dict | bool) for field in properties.values())
            return schema if sound and all(isinstance(key, str) for key in required) else {}
    return {}


def is_string(schema: Any) -> bool:
    """Optional strings count too."""
    match schema:
        case {"type": "string"} | {"anyOf": [{"type": "string"}, {"type": "null"}]}:
            return True
    return False


def needs_wrapping(schema: Schema) -> bool:
    return bool(schema) and schema.get("type") != "object"


def as_object(schema: Schema, field: str) -> Schema:
    if not needs_wrapping(schema):
        return {"type": "object", **schema}
    inner, models = without_models(schema)
    return {"type": "object", "properties": {field: inner}, "required": [field], **models}


def without_models(schema: Schema) -> tuple[Schema, Schema]:
    """References count from the root, so `$defs` has to stay there."""
    inner = dict(schema)
    return inner, {"$defs": inner.pop("$defs")} if "$defs" in inner else {}


def misfit(schema: dict[str, Any], value: bytes | None) -> str | None:
    """Why the value doesn't fit, or None if it does. With no value, why the schema is not valid."""
    # Imported here, as few processes need them.
    from jsonschema import Draft202012Validator, SchemaError, exceptions, validators
    from referencing import Registry
    from referencing.exceptions import Unresolvable

    try:
        kind = validators.validator_for(schema, Draft202012Validator)
        if value is None:
            kind.check_schema(schema)
            return None
        # The empty registry keeps a `$ref` from being fetched.
        validator = kind(schema, registry=Registry(), format_checker=kind.FORMAT_CHECKER)
        error = exceptions.best_match(validator.iter_errors(json.loads(value)))
    except SchemaError as invalid:
        error = invalid
    except (Unresolvable, RecursionError, TypeError):
        return "its schema refers to something outside itself, or to itself without end"
    if error is None:
        return None
    return f"{error.message:.1000}" + (f", at {error.json_path:.200}" if error.path else "")
