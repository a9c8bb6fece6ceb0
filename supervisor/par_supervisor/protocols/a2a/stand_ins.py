"""Carries data parts past the SDK, over HTTP.

The SDK converts JSON to protobuf and back in Python, on the event loop, and takes seconds over a
large part. So it sees a stand-in of the same kind, `{MARK: ""}` or `[MARK]`, in each direction.
"""

import json
import re
import secrets
from collections.abc import Iterator
from typing import Any

from a2a.types import Part
from pydantic_core import from_json

from par_worker.errors import AgentError
from par_worker.remote.parts import (
    MOST_VALUES,
    fits_data_part,
    json_part,
    levels,
    to_part,
    too_many_values,
    whole_if_exact,
)

_MOST_IN_REQUEST = MOST_VALUES + 1000  # With the envelope's.
_WRITTEN = re.compile(rb'\{"(par-[0-9a-f]{32}-\d+)": ?""\}|\["(par-[0-9a-f]{32}-\d+)"\]')


class StandIns:
    """For one request. Its marks are random, so no caller's or agent's text is taken for one."""

    def __init__(self) -> None:
        # The size of all that the reply's stand-ins have stood for.
        self.reply_size = 0
        self._prefix = f"par-{secrets.token_hex(16)}"
        self._count = 0
        self._received: dict[str, Any] = {}
        self._to_send: dict[bytes, bytes] = {}

    def lighten(self, body: bytes) -> bytes:
        """The request, with stand-ins for its data."""
        try:
            request = json.loads(body, parse_float=lambda text: whole_if_exact(float(text)))
        except (ValueError, RecursionError):
            return body  # The SDK words these itself.
        if sum(map(len, levels(request, _MOST_IN_REQUEST))) > _MOST_IN_REQUEST:
            raise AgentError("too_large", f"This is too large: {too_many_values()}.", 413)
        for holder, key in _places_of_data(request):
            if isinstance(value := holder.get(key), dict | list):
                mark, holder[key] = self._stand_in(value)
                self._received[mark] = value
        try:
            return json.dumps(request).encode() if self._received else body
        except RecursionError:
            return body

    def received(self, value: Any) -> Any:
        """What the caller sent, given what the SDK made of it. ValueError if that is not JSON."""
        match value:
            case {"value": inner} if self._received:
                return value | {"value": self.received(inner)}
            case dict() | list() if len(value) == 1 and isinstance(mark := next(iter(value)), str):
                if mark in self._received:
                    return _as_from_protobuf(self._received[mark])
        return value

    def part(self, value: Any) -> Part:
        if not isinstance(value, dict | list):
            return to_part(value)
        if not fits_data_part(value):
            return json_part(value)
        mark, stand_in = self._stand_in(value)
        text = self._to_send[mark.encode()] = json.dumps(value, separators=(",", ":")).encode()
        self.reply_size += len(text)
        return to_part(stand_in)

    def fill_in(self, reply: bytes) -> bytes:
        """A whole reply, or whole events of a stream, with the data in place of its stand-ins."""
        if not self._to_send:
            return reply
        return _WRITTEN.sub(lambda found: self._to_send.pop(found[1] or found[2], found[0]), reply)

    def _stand_in(self, value: Any) -> tuple[str, Any]:
        self._count += 1
        mark = f"{self._prefix}-{self._count}"
        return mark, {mark: ""} if isinstance(value, dict) else [mark]


def _as_from_protobuf(value: Any) -> Any:
    """With its keys sorted, and no NaN or half a surrogate pair."""
    try:
        return from_json(json.dumps(value, sort_keys=True, allow_nan=False))
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def _places_of_data(request: Any) -> Iterator[tuple[dict[str, Any], str]]:
    holders: list[tuple[Any, Any]]
    match request:
        case {"params": {"message": {"parts": list(parts)}}} | {"message": {"parts": list(parts)}}:
            holders = [(part, part) for part in parts if isinstance(part, dict)]
        case {"message": {"content": list(parts)}}:  # REST in 0.3.
            holders = [(part, part.get("data")) for part in parts if isinstance(part, dict)]
        case _:
            return
    for part, holder in holders:
        match part, holder:
            # How the SDK sends what is not an object in 0.3.
            case {"metadata": {"data_part_compat": flag}}, {"data": dict(wrapper)} if flag:
                yield wrapper, "value"
            case _, dict():
                yield holder, "data"
