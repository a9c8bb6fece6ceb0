"""Reads JSON of any size in little memory.

Parsed whole, a document of small objects takes about 30 times its size. `load` only finds where
its members begin and end, so that they can be parsed a batch at a time. The functions here take a
plain value or a `Span`, so one piece of code serves small and large documents.
"""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from par_supervisor.bodies import LARGE

# Atomic groups, since a possessive repeat of a group can match wrongly before Python 3.11.5.
_IN_STRING = rb'(?>[^"\\]*+(?:\\.[^"\\]*+)*)'
_NESTED = rb"(?!)"
for _ in range(16):  # `_scan` itself descends into anything deeper.
    _NESTED = rb'[\[{](?>(?:[^"\[\]{}]++|"%s"|%s)*)[\]}]' % (_IN_STRING, _NESTED)
_MEMBERS = rb'(?>(?:(?>(?:[^"\[\]{},]++|"%s"|%s)*),)*)' % (_IN_STRING, _NESTED)
_SPACE = re.compile(rb"[ \t\r\n]*")
_SCALAR = re.compile(rb"[\w.+-]*")
_STRING_PART = re.compile(_IN_STRING, re.DOTALL)
_WHOLE_MEMBERS = re.compile(_MEMBERS, re.DOTALL)
_KINDS: dict[bytes, type] = {b"{": dict, b"[": list, b'"': str}


@dataclass(slots=True)
class Span:
    """A large value, not yet parsed. A fault inside a batch shows only when that is parsed."""

    data: bytes
    start: int
    end: int
    kind: type
    # A container's members in order: batches of small ones, and each large one with its key.
    pieces: list["slice | tuple[slice, Span]"] = field(default_factory=list)

    @property
    def brackets(self) -> bytes:
        return b"{}" if self.kind is dict else b"[]"

    def text(self, batch: slice) -> bytes:
        """A batch of members, as a container of their own."""
        return self.brackets[:1] + self.data[batch] + self.brackets[1:]


def load(data: bytes, batch: int = LARGE) -> Any:
    """As `json.loads`, except that a document over `batch` bytes gives a Span."""
    if len(data) <= batch:
        return parse(data)
    span = _scan(data, _skip(_SPACE, data, 0), batch)
    if (end := _skip(_SPACE, data, span.end)) < len(data):
        raise _malformed(end)
    return span


def parse(text: bytes | memoryview) -> Any:
    return json.loads(str(text, "utf-8", "surrogatepass"))


def kind_of(value: Any) -> type:
    return value.kind if isinstance(value, Span) else type(value)


def whole(value: Any) -> Any:
    """Parsed, whatever that takes. For strings, and for values known to have few members."""
    if isinstance(value, Span):
        return parse(memoryview(value.data)[value.start : value.end])
    return value


def batches(container: Any) -> Iterator[Any]:
    """Its members as small dicts or lists. A large member comes alone, as a Span."""
    if not isinstance(container, Span):
        yield container
        return
    for piece in container.pieces:
        if isinstance(piece, slice):
            yield parse(container.text(piece))
        else:
            key, inner = piece
            yield {parse(container.data[key]): inner} if container.kind is dict else [inner]


def member(mapping: Any, key: str, default: Any = None) -> Any:
    for batch in batches(mapping):
        default = batch.get(key, default)
    return default


def has_more_values(value: Any, most: int) -> bool:
    """Whether it holds over `most` values, counting itself and those at every depth."""
    waiting, count = [value], 1
    while waiting:
        if kind_of(value := waiting.pop()) in (dict, list):
            for batch in batches(value):
                if (count := count + len(batch)) > most:
                    return True
                waiting += batch.values() if isinstance(batch, dict) else batch
    return False


def _scan(data: bytes, start: int, batch: int) -> Span:
    kind = _KINDS.get(data[start : start + 1], float)
    if kind is str:
        return Span(data, start, _string_end(data, start), kind)
    if kind is float:
        if (end := _skip(_SCALAR, data, start)) == start:
            raise _malformed(start)
        return Span(data, start, end, kind)
    span = Span(data, start, _skip(_SPACE, data, start + 1) + 1, kind)
    if data[span.end - 1 : span.end] == span.brackets[1:]:
        return span
    first = at = start + 1  # `first` is where the current batch begins.
    while True:
        # The pattern takes the members that fit the batch. The next one is read step by step.
        before = _skip(_WHOLE_MEMBERS, data, at, max(at, first + batch))
        at = _skip(_SPACE, data, before)
        key = slice(at, _string_end(data, at) if kind is dict else at)
        if kind is dict:
            at = _skip(_SPACE, data, _past(data, key.stop, b":"))
        inner = _scan(data, at, batch)
        at = _past(data, inner.end, b",", span.brackets[1:])
        closed = data[at - 1 : at] != b","
        if inner.end - inner.start > batch:
            if before > first:
                if _skip(_SPACE, data, first) == before - 1:  # A comma with nothing before it.
                    raise _malformed(first)
                span.pieces.append(slice(first, before - 1))
            span.pieces.append((key, inner))
            first = at
        elif closed or at - first > batch:
            span.pieces.append(slice(first, at - 1))
            first = at
        if closed:
            span.end = at
            return span


def _string_end(data: bytes, start: int) -> int:
    """In steps, since the pattern takes memory for each escape that it passes."""
    at = _past(data, start, b'"')
    while (further := _skip(_STRING_PART, data, at, at + LARGE)) > at:
        at = further
    return _past(data, at, b'"')


def _past(data: bytes, at: int, *expected: bytes) -> int:
    at = _skip(_SPACE, data, at)
    if data[at : at + 1] not in expected:
        raise _malformed(at)
    return at + 1


def _skip(pattern: re.Pattern[bytes], data: bytes, at: int, end: int | None = None) -> int:
    found = pattern.match(data, at, len(data) if end is None else end)
    return found.end() if found else at


def _malformed(at: int) -> ValueError:
    return ValueError(f"something is missing or out of place at byte {at:,}")
