"""Checks a JSON value against a JSON Schema that an agent wrote."""

import json
from typing import Any


def misfit(schema: dict[str, Any], value: bytes | None) -> str | None:
    """Why the value doesn't fit, or None if it does. With no value, why the schema is not valid."""
    # Imported here, as few supervisors need them.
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
