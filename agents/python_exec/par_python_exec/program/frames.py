"""The wire format between the worker and a session: a kind, a length, then that many bytes."""

import json
import struct
from collections.abc import Iterator

MAX_FRAME = 12 * 1024 * 1024
PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"

# Between the worker and a session.
REQUEST = b"Q"
IMAGE = b"P"
REPLY = b"R"
SIGNAL = b"S"

# Between the worker and the relay, which carries all of a session's streams over one connection.
CHANNEL = b"C"
STDOUT = b"O"
STDERR = b"E"
USAGE = b"U"
EXIT = b"X"
INTERRUPT = b"I"

_MAX_VALUES = 3_000_000
_HEADER = struct.Struct("!cI")
_to_json = json.JSONEncoder(ensure_ascii=False).encode  # `dumps` would make one for each call


class ProtocolError(ValueError):
    """The other side sent something that the session program never sends."""


def pack(kind: bytes, payload: bytes = b"") -> bytes:
    return _HEADER.pack(kind, len(payload)) + payload


def pack_json(kind: bytes, message: object) -> bytes:
    # A lone surrogate is legal in a Python string but not in UTF-8: it becomes "?".
    return pack(kind, _to_json(message).encode(errors="replace"))


def is_too_dense(text: bytes) -> bool:
    """Whether this JSON could hold so many values that parsing it would strain the worker."""
    return text.count(b",") + 3 * (text.count(b"[") + text.count(b"{")) > _MAX_VALUES


class FrameReader:
    """Cuts a stream of bytes into frames, refusing an oversized one at its header."""

    def __init__(self) -> None:
        self._pending = bytearray()

    def feed(self, data: bytes) -> Iterator[tuple[bytes, bytes]]:
        self._pending += data
        while len(self._pending) >= _HEADER.size:
            kind, length = _HEADER.unpack_from(self._pending)
            if length > MAX_FRAME:
                raise ProtocolError(f"a frame of {length} bytes is past the limit of {MAX_FRAME}")
            end = _HEADER.size + length
            if len(self._pending) < end:
                return
            payload = bytes(self._pending[_HEADER.size : end])
            del self._pending[:end]
            yield kind, payload
