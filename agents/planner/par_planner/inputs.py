"""Checks an input against a JSON Schema, before the references in it have values."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

from jsonschema import Draft202012Validator, ValidationError, validators
from jsonschema.exceptions import best_match
from referencing import Registry

from par_planner.references import REFERENCE, Schema

# Keywords that only lead to other schemas, and so apply to a reference too.
_LEADING_ON = ("$ref", "allOf", "anyOf")


def misfits(value: Any, schema: Schema, referred: Mapping[str, Schema]) -> list[str]:
    """`referred` has the schema of each reference's value. Only its type is compared."""

    def check(
        keyword: str, validator: Any, wanted: Any, instance: Any, within: Any
    ) -> Iterator[ValidationError]:
        is_pending = isinstance(instance, str) and REFERENCE.search(instance)
        if not is_pending or keyword in _LEADING_ON:
            usual = Draft202012Validator.VALIDATORS[keyword]
            yield from usual(validator, wanted, instance, within) or ()
        elif keyword == "type":
            is_whole = REFERENCE.fullmatch(instance)
            kind = referred.get(instance, {}).get("type") if is_whole else "string"
            allowed = wanted if isinstance(wanted, list) else [wanted]
            is_number = kind == "integer" and "number" in allowed
            if isinstance(kind, str) and kind not in allowed and not is_number:
                yield ValidationError(f"{instance!r} is of type {kind}, not {wanted}")

    keywords = {keyword: partial(check, keyword) for keyword in Draft202012Validator.VALIDATORS}
    lenient = validators.extend(Draft202012Validator, keywords)  # type: ignore[no-untyped-call]
    # `$schema` would switch back to a stock validator. The empty registry fetches no `$ref`.
    own = {key: item for key, item in schema.items() if key != "$schema"}
    try:
        errors = [best_match([it]) for it in lenient(own, registry=Registry()).iter_errors(value)]
    except Exception as error:  # Any agent may have written the schema, and it fails in any way.
        return [f"the export's schema can't be used ({error!r:.200}). Choose another export"]
    return [f"input{error.json_path[1:]}: {error.message:.300}" for error in errors]
