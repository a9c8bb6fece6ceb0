"""JSON values as A2A parts, and back.

A data part is a protobuf Value: its numbers are floats, it nests only so deep, and the SDK converts
it in Python, value by value. What it can't carry well travels as JSON in a text part.
"""

import json
import math
from collections.abc import Iterator
from typing import Any

from a2a.types import Part
from google.protobuf.json_format import ParseDict
from google.protobuf.struct_pb2 import Value
from pydantic_core import from_json

JSON = "application/json"
TEXT = "text/plain"
# Keys of a message's metadata, and of an artifact's.
EXPORT = "export"
DEPTH = "parDepth"
INCOMPLETE = "incomplete"

MOST_VALUES = 100_000
_DEEPEST = 24  # Each level is three messages, and protobuf stops at a hundred.
_LARGEST_EXACT = 2**53


def to_part(value: Any) -> Part:
    if isinstance(value, str):
        return Part(text=value)
    if _fits(value):
        return Part(data=ParseDict(value, Value()))
    return json_part(value)


def json_part(value: Any) -> Part:
    return Part(text=json.dumps(value), media_type=JSON)


def is_plain_text(part: Part) -> bool:
    return part.HasField("text") and part.media_type.partition(";")[0].strip() != JSON


def value_of(part: Part, most: int = MOST_VALUES) -> Any:
    """Of a text or data part. ValueError if it is not JSON, or is too large for a data part."""
    if part.HasField("data"):
        return _plain(part.data, iter(range(most, 0, -1)))
    return part.text if is_plain_text(part) else from_json(part.text, allow_inf_nan=False)


def walk(value: Any) -> Iterator[tuple[Any, int]]:
    """Every value inside this one, with its depth."""
    levels = [iter([value])]
    while levels:
        for inner in levels[-1]:
            yield inner, len(levels)
            if isinstance(inner, dict | list):
                levels.append(iter(inner.values() if isinstance(inner, dict) else inner))
                break
        else:
            levels.pop()


def too_many_values() -> ValueError:
    return ValueError(
        f"a data part holds at most {MOST_VALUES:,} values. "
        f"Send the JSON as a text part with the media type {JSON}"
    )


def _fits(value: Any) -> bool:
    for count, (inner, depth) in enumerate(walk(value), start=1):
        inexact = isinstance(inner, int) and abs(inner) > _LARGEST_EXACT
        not_finite = isinstance(inner, float) and not math.isfinite(inner)
        if inexact or not_finite or depth > _DEEPEST or count > MOST_VALUES:
            return False
    return True


def _plain(value: Value, allowance: Iterator[int]) -> Any:
    if not next(allowance, 0):
        raise too_many_values()
    match value.WhichOneof("kind"):
        case "struct_value":
            fields = value.struct_value.fields
            return {key: _plain(fields[key], allowance) for key in sorted(fields)}
        case "list_value":
            return [_plain(item, allowance) for item in value.list_value.values]
        case "number_value":
            number = value.number_value
            if not math.isfinite(number):
                raise ValueError(f"{number} is not a JSON number")
            return int(number) if number.is_integer() and abs(number) <= _LARGEST_EXACT else number
        case "string_value":
            return value.string_value
        case "bool_value":
            return value.bool_value
        case _:
            return None
