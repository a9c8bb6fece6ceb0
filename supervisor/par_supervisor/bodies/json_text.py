"""Checks and rewrites JSON a batch at a time, with the same results as if it were parsed whole."""

import contextlib
import heapq
import io
import json
from collections.abc import Iterator
from itertools import groupby
from typing import Any

from pydantic_core import from_json, to_json

from par_supervisor.bodies import LARGE
from par_supervisor.bodies.outline import Span, batches, kind_of, load, parse, whole


class Unstorable(ValueError):
    """It parses, but has half a Unicode character or is nested too deeply to be read again."""


def check(data: bytes, allow_nan: bool = False, batch: int = LARGE) -> None:
    """Raises ValueError unless `pydantic_core.from_json` would take it."""
    if len(data) <= batch:
        from_json(data, allow_inf_nan=allow_nan, cache_strings=False)
        return
    try:
        for text, depth, start in _texts(load(data, batch), 0):
            try:
                from_json(_nested(text, depth), allow_inf_nan=allow_nan)
            except ValueError as error:
                problem = str(error).partition(" at line ")[0]
                raise ValueError(f"{problem} after byte {start:,}") from None
    except RecursionError:
        raise ValueError("recursion limit exceeded") from None


def repaired(data: bytes) -> bytes | None:
    """None if it can go into a reply as it is. Otherwise the same on one line, with null for NaN.

    Raises ValueError if it is not JSON.
    """
    if b"\n" not in data and b"\r" not in data:
        with contextlib.suppress(ValueError):
            check(data)
            return None
    check(data, allow_nan=True)
    return compact(load(data))


def compact(value: Any) -> bytes:
    """As JSON that can be read and sent on again, with null for NaN."""
    if not isinstance(value, Span):
        return _storable(value, 0)
    out = io.BytesIO()
    _write_compact(value, 0, out)
    return out.getvalue()


def canonical(value: Any) -> Iterator[bytes]:
    """The text of `json.dumps(value, sort_keys=True)`, in parts."""
    if not isinstance(value, Span) or value.kind not in (dict, list):
        yield _sorted(whole(value))
        return
    yield value.brackets[:1]
    members = _in_key_order(value) if value.kind is dict else _in_order(value)
    for number, (text, inner) in enumerate(members):
        yield b", " + text if number else text
        if inner:
            yield from canonical(inner)
    yield value.brackets[1:]


def pruned(value: Any, depth: int = 4) -> Any:
    """A request's envelope: its outer objects, with a short value in place of each large one.

    The short value is of the same kind, so validation refuses it or ignores it all the same.
    """
    if not isinstance(value, Span):
        return value
    if value.kind is dict and depth and (fields := few_members(value)) is not None:
        return {key: pruned(inner, depth - 1) for key, inner in fields.items()}
    return "?" * 1000 if value.kind is str else value.kind()


def few_members(value: Any) -> dict[str, Any] | None:
    """An object's members, with the large ones as Spans. None for many, or for another kind."""
    if kind_of(value) is not dict:
        return None
    if isinstance(value, Span):
        parsed = (piece if isinstance(piece, slice) else piece[0] for piece in value.pieces)
        if sum(piece.stop - piece.start for piece in parsed) > 2 * LARGE:
            return None
    return {key: inner for batch in batches(value) for key, inner in batch.items()}


def _texts(span: Span, depth: int) -> Iterator[tuple[bytes, int, int]]:
    """Every part that is still to be parsed, with its depth and position."""
    if not span.pieces:
        yield span.data[span.start : span.end], depth, span.start
    for piece in span.pieces:
        if isinstance(piece, slice):
            yield span.text(piece), depth, piece.start
        else:
            if span.kind is dict:
                yield span.data[piece[0]], depth, piece[0].start
            yield from _texts(piece[1], depth + 1)


def _write_compact(span: Span, depth: int, out: io.BytesIO) -> None:
    if not span.pieces:
        out.write(_storable(whole(span), depth))
        return
    for number, piece in enumerate(span.pieces):
        out.write(b"," if number else span.brackets[:1])
        if isinstance(piece, slice):
            out.write(_storable(parse(span.text(piece)), depth)[1:-1])
        else:
            if span.kind is dict:
                out.write(_storable(parse(span.data[piece[0]]), depth) + b":")
            _write_compact(piece[1], depth + 1, out)
    out.write(span.brackets[1:])


def _storable(value: Any, depth: int) -> bytes:
    try:
        text = to_json(value, inf_nan_mode="null")
        from_json(_nested(text, depth), cache_strings=False)
    except ValueError as error:
        raise Unstorable(str(error)[:200]) from None
    return text


def _nested(text: bytes, depth: int) -> bytes:
    """Back at its depth in the document, so that the parser's limit on nesting applies."""
    return b"".join((b"[" * depth, text, b"]" * depth)) if depth else text


def _sorted(value: Any) -> bytes:
    return json.dumps(value, sort_keys=True).encode()


def _in_order(array: Span) -> Iterator[tuple[bytes, Span | None]]:
    for batch in batches(array):
        yield (b"", batch[0]) if isinstance(batch[0], Span) else (_sorted(batch)[1:-1], None)


def _in_key_order(mapping: Span) -> Iterator[tuple[bytes, Span | None]]:
    """A merge sort, with each batch kept as text. Of members with one key, the last counts."""

    def read(lines: bytes, inner: Span | None) -> Iterator[tuple[str, bytes, Span | None]]:
        for line in io.BytesIO(lines):
            key, text = line[:-1].split(b"\t")
            yield parse(key), b"%s: %s" % (key, text), inner

    runs = []
    for batch in batches(mapping):
        key, first = next(iter(batch.items()))
        if isinstance(first, Span):
            runs.append(read(_sorted(key) + b"\t\n", first))
        else:
            lines = (b"%s\t%s\n" % (_sorted(key), _sorted(batch[key])) for key in sorted(batch))
            runs.append(read(b"".join(lines), None))
    merged = heapq.merge(*reversed(runs), key=lambda entry: entry[0])
    for _, same_key in groupby(merged, key=lambda entry: entry[0]):
        yield next(same_key)[1:]
