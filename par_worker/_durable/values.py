"""Turns a step's input, result and error into what is stored, and back.

Plain JSON is stored as it is. Anything else is pickled, to keep its type. Only the agent's own
workers ever unpickle it.
"""

import base64
import contextlib
import dataclasses
import json
import math
import pickle
from collections.abc import Mapping, Set
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from par_wire.errors import AgentError
from par_wire.messages import LARGEST_VALUE, StepForm

_LARGEST_SHOWN = 8 * 1024
_DEEPEST = 100
_PROTOCOL = 5


def described(value: Any, depth: int = 0) -> Any:
    """The value as JSON data that is the same in every process. A live object is just its type."""
    if value is None or isinstance(value, str | int):
        return value
    if depth > _DEEPEST:
        return "…"
    if isinstance(value, float):
        return value if math.isfinite(value) else str(value)
    if isinstance(value, bytes | bytearray):
        return {"base64": base64.b64encode(value).decode()}
    if isinstance(value, BaseModel):
        value = dict(iter(value))  # `dict` would take a field named `keys` for the method.
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        return {str(described(key, depth + 1)): described(value[key], depth + 1) for key in value}
    if isinstance(value, list | tuple | Set):
        items = [described(item, depth + 1) for item in value]
        return sorted(items, key=str) if isinstance(value, Set) else items
    if not hasattr(value, "__next__"):  # Describing an iterator would use it up.
        with contextlib.suppress(ValueError):
            return to_jsonable_python(value)  # Dates, decimals, paths and the like.
    return f"<{type(value).__name__}>"


def shown(text: str) -> str:
    """JSON for people to read in the list of steps."""
    fits = len(text) <= _LARGEST_SHOWN
    return text if fits else json.dumps({"truncated": True, "bytes": len(text)})


def encode_result(name: str, result: Any) -> tuple[StepForm, bytes]:
    form: StepForm = "json" if _is_plain(result) else "pickle"
    try:
        data = json.dumps(
            result if form == "json" else _pickled(result), ensure_ascii=False
        ).encode()
    except Exception as error:
        message = (
            f"The result of the step {name!r} can't be stored: {error}. Return JSON data, or an "
            "object of a class that is defined at the top of a module."
        )
        raise AgentError("unstorable_result", message, 500) from error
    if len(data) > LARGEST_VALUE:
        message = (
            f"The result of the step {name!r} takes {len(data):,} bytes, and the limit is "
            f"{LARGEST_VALUE:,}. Keep large data in a file, and return its name."
        )
        raise AgentError("too_large", message, 413)
    return form, data


def encode_error(error: Exception, items: list[Any]) -> bytes:
    """`items` are those that a stream gave before it failed."""
    state = {key: value for key, value in vars(error).items() if _fits(value)}
    arguments = error.args if _fits(error.args) else (str(error)[:_LARGEST_SHOWN],)
    # Many errors can't be unpickled, as their `__init__` takes other arguments than their `args`.
    # Such a one is rebuilt without it, as the nearest of its classes that can be imported.
    kind = next(kind for kind in type(error).__mro__ if _fits(kind))
    whole = _fits(error) and str(_unpickled(_pickled(error))) == str(error)
    kept = error if whole else (kind, arguments, state)
    return json.dumps({"pickle": _pickled(kept), "items": items}).encode()


def decode_result(form: StepForm, value: Any) -> Any:
    return _unpickled(value) if form == "pickle" else value


def decode_error(stored: dict[str, Any]) -> tuple[Exception, list[Any]]:
    error = _unpickled(stored["pickle"])
    if isinstance(error, tuple):
        kind, arguments, state = error
        error = kind.__new__(kind, *arguments)
        error.args = arguments
        vars(error).update(state)
    return error, stored["items"]


def _is_plain(value: Any, depth: int = 0) -> bool:
    """Whether JSON gives it back as it is, with the same types."""
    kind = type(value)
    if kind is str:
        return bool(value.isascii() or value.encode(errors="ignore").decode() == value)
    if kind is dict and all(type(key) is str for key in value):
        value = [*value, *value.values()]
    elif kind is not list:
        return value is None or kind in (bool, int) or (kind is float and math.isfinite(value))
    return depth < _DEEPEST and all(_is_plain(item, depth + 1) for item in value)


def _fits(value: Any) -> bool:
    """Whether it survives pickling, and is small enough to be part of an error."""
    try:
        _unpickled(text := _pickled(value))
    except Exception:
        return False
    return len(text) <= LARGEST_VALUE // 16


def _pickled(value: Any) -> str:
    return base64.b64encode(pickle.dumps(value, _PROTOCOL)).decode()


def _unpickled(text: str) -> Any:
    return pickle.loads(base64.b64decode(text))
