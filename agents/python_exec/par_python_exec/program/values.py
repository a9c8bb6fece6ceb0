"""Turns any Python value into JSON data of bounded size."""

import binascii
import contextlib
import json
import math
import reprlib
import sys
from collections.abc import Mapping, Sized
from typing import Any

MAX_DEPTH = 50
TABLE_ROWS = 100
TABLE_COLUMNS = 50
_MAX_INTEGER_BITS = 14_000  # JSON parsers, Python's among them, refuse more than 4,300 digits
_ITEM_COST = 4
_MANY_ITEMS = 1000

_short = reprlib.Repr()
_short.maxstring = _short.maxother = 500
_short.maxlist = _short.maxtuple = _short.maxset = _short.maxdict = 10
_short.maxlevel = 2


class _TooLarge(Exception):
    pass


def to_json(value: object, budget: int) -> Any:
    """The value as JSON data of about `budget` bytes at most, or else a short description of it."""
    try:
        return _Converter(budget).convert(value)
    except _TooLarge:
        return f"Too large to return: {preview(value)}"
    except Exception:
        return preview(value)


def to_text(value: Any) -> str:
    """What a notebook would show, as text. An object that only a browser draws gives its source."""
    if _is_instance(value, "pandas", "DataFrame"):
        return str(value.to_string(max_rows=TABLE_ROWS, max_cols=TABLE_COLUMNS))
    kind: Any = type(value)
    if kind.__repr__ is object.__repr__ or _is_instance(value, "IPython.display", "DisplayObject"):
        for form in ("markdown", "latex", "html", "svg", "json", "pretty"):
            with contextlib.suppress(Exception):
                source = getattr(kind, f"_repr_{form}_")(value)
                if source := source[0] if isinstance(source, tuple) else source:
                    return source if isinstance(source, str) else json.dumps(source)
    return repr(value)


def preview(value: object) -> str:
    try:
        # reprlib sorts a whole dict, and takes the whole repr of most types, before it shortens.
        if not isinstance(value, str | list | tuple) and (items := _length(value)) > _MANY_ITEMS:
            return f"<{type(value).__name__} of {items:,} items>"
        return _short.repr(value)
    except Exception:
        return f"<{type(value).__name__} whose repr failed>"


def _length(value: object) -> int:
    return len(value) if isinstance(value, Sized) and not isinstance(value, range) else 0


def _is_instance(value: object, module: str, name: str) -> bool:
    """isinstance, without importing a library that the session has not used."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


class _Converter:
    def __init__(self, budget: int) -> None:
        self._budget = budget
        self._ancestors: set[int] = set()

    def convert(self, value: Any) -> Any:
        self._spend(_ITEM_COST)
        if value is None or isinstance(value, bool):
            return value
        if isinstance(value, int):
            self._spend(value.bit_length() // 3)
            return int(value) if value.bit_length() < _MAX_INTEGER_BITS else hex(value)
        if isinstance(value, float):
            self._spend(20)
            # JSON has no such numbers, so they become "NaN", "Infinity" and "-Infinity".
            return float(value) if math.isfinite(value) else json.dumps(value)
        if isinstance(value, str):
            return self._text(value)
        if isinstance(value, bytes | bytearray):
            self._spend(len(value) * 4 // 3 + 12)
            return {"base64": binascii.b2a_base64(value, newline=False).decode()}
        if id(value) in self._ancestors:
            return self._text("<circular reference>")
        if len(self._ancestors) >= MAX_DEPTH:
            return self._text("<nested too deeply>")
        self._ancestors.add(id(value))
        try:
            return self._convert_object(value)
        finally:
            self._ancestors.remove(id(value))

    def _convert_object(self, value: Any) -> Any:
        if isinstance(value, Mapping):
            return {self._key(key): self.convert(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.convert(item) for item in value]
        if isinstance(value, set | frozenset):
            self._require(len(value) * _ITEM_COST)
            with contextlib.suppress(TypeError):  # the items may have no order
                value = sorted(value)
            return [self.convert(item) for item in value]
        if _is_instance(value, "pandas", "DataFrame"):
            return self._table(value)
        if _is_instance(value, "pandas", "Series"):
            return self._table(value.to_frame(name="value" if value.name is None else value.name))
        if _is_instance(value, "numpy", "ndarray") or _is_instance(value, "numpy", "generic"):
            self._require(value.size * _ITEM_COST)
            if value.dtype.kind in "mM":  # tolist() makes bare integers of nanosecond times
                value = value.astype(str)
            return self.convert(value.tolist())
        if _is_instance(value, "datetime", "date") or _is_instance(value, "datetime", "time"):
            return self._text(value.isoformat())
        if _is_instance(value, "decimal", "Decimal") or _is_instance(value, "pathlib", "PurePath"):
            return self._text(str(value))
        self._require(_length(value) * _ITEM_COST)
        return self._text(to_text(value))

    def _table(self, frame: Any) -> dict[str, Any]:
        shown = frame.iloc[:TABLE_ROWS, :TABLE_COLUMNS]
        cells = shown.astype(object).where(shown.notna(), None)
        return {
            "type": "table",
            "shape": list(frame.shape),
            "columns": self.convert(shown.columns.tolist()),
            "index": self.convert(shown.index.tolist()),
            "rows": self.convert(cells.to_numpy().tolist()),
            "text": self._text(to_text(frame)),
        }

    def _key(self, key: object) -> str:
        return self._text(key if isinstance(key, str) else str(key))

    def _text(self, text: str) -> str:
        self._require(len(text))
        self._spend(len(text) if text.isascii() else len(text.encode(errors="replace")))
        return text

    def _require(self, size: int) -> None:
        if size > self._budget:
            raise _TooLarge

    def _spend(self, size: int) -> None:
        self._require(size)
        self._budget -= size
