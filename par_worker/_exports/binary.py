"""Lets a `bytes` parameter take {"base64": …}, the form that binary data has in a result."""

import types
from typing import Annotated, Any, Union, get_args, get_origin

from pydantic import BeforeValidator, WithJsonSchema

from par_worker.files import Binary, decode_file

BASE64_SCHEMA = {
    "type": "object",
    "properties": {"base64": {"type": "string"}},
    "required": ["base64"],
}


def _decode(value: Any) -> Any:
    if isinstance(value, dict) and isinstance(text := value.get("base64"), str) and len(value) == 1:
        return decode_file("base64", Binary(base64=text))
    return value


_Bytes = Annotated[
    bytes,
    BeforeValidator(_decode),
    WithJsonSchema({"anyOf": [{"type": "string", "format": "binary"}, BASE64_SCHEMA]}),
]


def taking_base64(annotation: Any) -> Any:
    """The same type, also within a list, a dict or `| None`. Models keep their own rules."""
    if annotation is bytes:
        return _Bytes
    origin, inner = get_origin(annotation), get_args(annotation)
    is_optional = origin in (Union, types.UnionType) and len(inner) == 2 and type(None) in inner
    if origin not in (list, dict) and not is_optional:
        return annotation
    changed = tuple(map(taking_base64, inner))
    if changed == inner:
        return annotation
    return changed[0] | changed[1] if is_optional else origin[changed]
