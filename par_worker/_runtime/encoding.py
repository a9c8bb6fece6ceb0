"""Python values as JSON, with any Pydantic 2. Binary data becomes {"base64": …}, as in `files`."""

import copy
import dataclasses
import json
import math
from collections import deque
from collections.abc import Callable
from typing import Any

from pydantic import BaseModel, RootModel, TypeAdapter
from pydantic_core import PydanticSerializationError

from par_worker.files import encode_file

_ANY: TypeAdapter[Any] = TypeAdapter(Any)
_NUL = b"\\u0000"
_BACKSLASH = _NUL[0]  # One byte is found many times faster than six.
# Pydantic 2.5 and 2.6 do so for a value without a type.
_WRITES_NAN = _ANY.dump_json(math.nan) != b"null"


def to_json(value: Any) -> bytes:
    """Strict JSON: NaN and infinity become null."""
    return without_nan(encode_with(_serialize, value))


def from_json(text: str | bytes) -> Any:
    try:
        return _ANY.validator.validate_json(text)
    except ValueError:  # The slower reader also takes deep nesting and half a surrogate pair.
        return json.loads(text)


def encode_with(serialize: Callable[[Any], bytes], value: Any) -> bytes:
    """`serialize(value)`. The value is searched for binary data only on a sign of some."""
    try:
        data = serialize(value)
    except PydanticSerializationError:
        if (replaced := _with_base64(value)) is value:
            raise
        return serialize(replaced)
    if _BACKSLASH in data and _NUL in data and (replaced := _with_base64(value)) is not value:
        return serialize(replaced)
    return data


def without_nan(data: bytes) -> bytes:
    if _WRITES_NAN and (b"NaN" in data or b"Infinity" in data):
        return json.dumps(json.loads(data, parse_constant=lambda _: None)).encode()
    return data


def _serialize(value: Any) -> bytes:
    return _ANY.serializer.to_json(value, by_alias=True, warnings=False)


def _with_base64(value: Any) -> Any:
    try:
        return _replace(value)
    except RecursionError:  # It contains itself, which the serializer has reported.
        return value


def _replace(value: Any) -> Any:
    """A copy with its binary data replaced, or the same object if it has none."""
    if isinstance(value, bytes | bytearray):
        file = encode_file(bytes(value))
        return value if isinstance(file, str) else file.model_dump()
    if isinstance(value, dict):
        return {**value, **changes} if (changes := _changes(value)) else value
    if isinstance(value, list | tuple | set | frozenset | deque):
        items = dict(enumerate(value))
        return list((items | changes).values()) if (changes := _changes(items)) else value
    if isinstance(value, BaseModel):
        changes = {k: v for k, v in _changes(dict(value)).items() if not _encodes_itself(value, k)}
        return value.model_copy(update=changes) if changes else value
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        if changes := _changes(fields):
            value = copy.copy(value)
            for name, replaced in changes.items():
                object.__setattr__(value, name, replaced)  # It may be frozen.
    return value


def _changes(parts: dict[Any, Any]) -> dict[Any, Any]:
    return {key: new for key, old in parts.items() if (new := _replace(old)) is not old}


def _encodes_itself(model: BaseModel, field: str) -> bool:
    """Whether the author chose a form for this field's bytes, with `ser_json_bytes` or the like."""
    only = None if isinstance(model, RootModel) else {field}
    try:
        return _NUL not in model.model_dump_json(include=only, warnings=False).encode()
    except PydanticSerializationError:
        return False
