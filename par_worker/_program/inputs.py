"""Checks a call's input against its export's `input_schema`. Only such agents import this."""

import json
from itertools import islice
from typing import Any

from jsonschema import Draft202012Validator, ValidationError
from jsonschema.validators import validator_for
from referencing import Registry

from par_wire.errors import AgentError

_PROBLEMS_SHOWN = 20


class InputSchema:
    def __init__(self, schema: dict[str, Any]) -> None:
        # With an empty registry, a `$ref` to a URL is an error, and is not fetched.
        self._validator = validator_for(schema, Draft202012Validator)(schema, registry=Registry())

    def check(self, body: bytes) -> None:
        try:
            value = json.loads(body)
        except (ValueError, RecursionError) as error:
            message = f"Invalid JSON: {error}. Send a JSON object."
            raise AgentError("malformed_json", message, 400) from None
        problems = islice(self._validator.iter_errors(value), _PROBLEMS_SHOWN)
        if details := [_describe(problem) for problem in problems]:
            summary = "; ".join(f"{d['field'] or 'the body'}: {d['message']}" for d in details)
            raise AgentError("invalid_input", f"Invalid input. {summary}.", 422, details)


def _describe(problem: ValidationError) -> dict[str, str]:
    """Most of the library's messages quote the value, which may be a secret or very long."""
    rule = str(problem.validator)
    names_only = rule in ("required", "additionalProperties")
    message = (
        problem.message if names_only else f"fails `{rule}: {json.dumps(problem.validator_value)}`"
    )
    field = ".".join(map(str, problem.absolute_path))
    return {"field": field, "message": message[:200], "type": rule}
