"""How a handler's result becomes JSON, and the schema of that JSON."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from pydantic import BaseModel, TypeAdapter
from pydantic.errors import PydanticUserError
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import to_json

from par_worker._exports.binary import BASE64_SCHEMA
from par_worker._runtime.encoding import encode_with, without_nan

_OPTION = "serialize_by_alias"
_SCALARS = frozenset({str, int, float, bool, type(None), bytes})
_LONG = 32
_DEEPEST = 8


class Results:
    """Fields go by their aliases, as in FastAPI.

    Once a model in the result sets `serialize_by_alias=False`, each model follows its own
    configuration instead, as in `model_dump_json()`.
    """

    def __init__(self, annotation: Any) -> None:
        try:
            self._adapter: TypeAdapter[Any] = TypeAdapter(annotation)
        except PydanticUserError:  # Such as a numpy array: its values may still serialise.
            self._adapter = TypeAdapter(Any)
        self._declines_aliases = _declines_aliases(self._adapter.core_schema)
        self._untyped_parts = any(n.get("type") == "any" for n in _nodes(self._adapter.core_schema))
        self._plain_text = annotation is str or annotation is Any

    def encode(self, result: Any) -> bytes:
        if self._plain_text and type(result) is str:  # As a model's tokens are.
            return to_json(result)
        return without_nan(encode_with(self._serialize, result))

    def schema(self) -> dict[str, Any]:
        generator = _ByOwnAliases if self._declines_aliases else _WithBase64
        try:
            return self._adapter.json_schema(mode="serialization", schema_generator=generator)
        except PydanticUserError:
            return {}

    def _serialize(self, result: Any) -> bytes:
        own = self._declines_aliases or (self._untyped_parts and _holds_declining_model(result))
        by_alias = None if own else True
        return self._adapter.serializer.to_json(
            result, by_alias=by_alias, warnings=False, fallback=_plain_value
        )


class _WithBase64(GenerateJsonSchema):
    def bytes_schema(self, schema: Any) -> JsonSchemaValue:
        text = super().bytes_schema(schema)
        return {"anyOf": [text, dict(BASE64_SCHEMA)]} if text.get("format") == "binary" else text


class _ByOwnAliases(_WithBase64):
    def model_schema(self, schema: Any) -> JsonSchemaValue:
        outer, self.by_alias = self.by_alias, bool(schema["cls"].model_config.get(_OPTION))
        try:
            return super().model_schema(schema)
        finally:
            self.by_alias = outer


def _nodes(schema: Any) -> Iterator[dict[str, Any]]:
    """Each mapping in a core schema. Default values are the author's, and are passed over."""
    if isinstance(schema, dict):
        yield schema
        schema = [part for key, part in schema.items() if key != "default"]
    if isinstance(schema, list | tuple):
        for part in schema:
            yield from _nodes(part)


def _declines_aliases(schema: Any) -> bool:
    return any(node.get(_OPTION) is False for node in _nodes(schema))


@lru_cache(maxsize=256)
def _model_declines_aliases(model: type[BaseModel]) -> bool:
    return _declines_aliases(model.__pydantic_core_schema__)


def _holds_declining_model(value: Any, depth: int = 0) -> bool:
    """Of a long collection, only one item of each type is looked at, to keep large results fast."""
    if isinstance(value, dict):
        value = value.values()
    elif not isinstance(value, list | tuple):
        return isinstance(value, BaseModel) and _model_declines_aliases(type(value))
    if len(value) > _LONG:
        value = dict(zip(map(type, value), value, strict=True)).values()
    for item in value:
        if type(item) in _SCALARS or depth == _DEEPEST:
            continue
        if _holds_declining_model(item, depth + 1):
            return True
    return False


def _plain_value(value: Any) -> Any:
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"a {type(value).__name__} is not JSON; return a dict, a list or a model")
