"""JSON values as A2A parts, and back.

A data part is a protobuf Value: its numbers are floats, it nests only so deep, and the SDK converts
it in Python, value by value. What it can't carry well travels as JSON in a text part.
"""

import json
import math
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any

from a2a.types import Part
from google.protobuf.struct_pb2 import NULL_VALUE, Value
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
    if not fits_data_part(value):
        return json_part(value)
    part = Part()
    _fill(part.data, value)
    return part


def json_part(value: Any) -> Part:
    return Part(text=json.dumps(value), media_type=JSON)


def is_plain_text(part: Part) -> bool:
    return part.HasField("text") and part.media_type.partition(";")[0].strip() != JSON


def value_of(part: Part, most: int = MOST_VALUES) -> Any:
    """The value of a text or data part. ValueError if it is not JSON, or has too many values."""
    if part.HasField("data"):
        return _to_python(part.data, iter(range(most, 0, -1)))
    return part.text if is_plain_text(part) else from_json(part.text, allow_inf_nan=False)


def levels(value: Any, most: int) -> Iterator[list[Any]]:
    """Walk a JSON value breadth first, a list for each depth. Stops after `most` values."""
    level = [value]
    while level and most >= 0:
        yield level
        most -= len(level)
        inside = (v.values() if type(v) is dict else v for v in level if type(v) in (dict, list))
        level = list(islice(chain.from_iterable(inside), max(0, most + 1)))


def whole_if_exact(number: float) -> int | float:
    return int(number) if number.is_integer() and abs(number) <= _LARGEST_EXACT else number


def too_many_values() -> ValueError:
    return ValueError(
        f"a data part holds at most {MOST_VALUES:,} values. "
        f"Send the JSON as a text part with the media type {JSON}"
    )


def fits_data_part(value: Any) -> bool:
    count = 0
    for depth, level in enumerate(levels(value, MOST_VALUES), start=1):
        count += len(level)
        large = [v for v in level if type(v) in (int, float) and not abs(v) <= _LARGEST_EXACT]
        inexact = any(type(number) is int or not math.isfinite(number) for number in large)
        if inexact or depth > _DEEPEST or count > MOST_VALUES:
            return False
    return True


def _fill(target: Value, value: Any) -> None:
    """Copy a JSON value into `target`. Protobuf's own ParseDict takes several times as long."""
    if isinstance(value, str):
        target.string_value = value
    elif isinstance(value, dict):
        target.struct_value.SetInParent()
        fields = target.struct_value.fields
        for key, inner in value.items():
            _fill(fields[key], inner)
    elif isinstance(value, list):
        target.list_value.SetInParent()
        add = target.list_value.values.add
        for inner in value:
            _fill(add(), inner)
    elif isinstance(value, bool):
        target.bool_value = value
    elif value is None:
        target.null_value = NULL_VALUE
    else:
        target.number_value = value


def _to_python(value: Value, allowance: Iterator[int]) -> Any:
    if not next(allowance, 0):
        raise too_many_values()
    match value.WhichOneof("kind"):
        case "struct_value":
            fields = value.struct_value.fields
            return {key: _to_python(fields[key], allowance) for key in sorted(fields)}
        case "list_value":
            return [_to_python(item, allowance) for item in value.list_value.values]
        case "number_value":
            number = value.number_value
            if not math.isfinite(number):
                raise ValueError(f"{number} is not a JSON number")
            return whole_if_exact(number)
        case "string_value":
            return value.string_value
        case "bool_value":
            return value.bool_value
        case _:
            return None
