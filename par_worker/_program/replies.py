"""Turns a program's HTTP reply into an export's result, or into the items of its stream."""

import json
import re
from typing import NoReturn

from par_wire.errors import AgentError

_LINE_END = re.compile(rb"\r\n|\r|\n")
_JSON_LINES = (b"application/x-ndjson", b"application/ndjson", b"application/jsonl")
_BOM = b"\xef\xbb\xbf"


def as_json(data: bytes) -> bytes:
    """JSON stays as it is. Anything else becomes a string, and nothing becomes null."""
    data = data.removeprefix(_BOM)
    try:
        json.loads(data.decode(), parse_constant=_refuse, parse_int=len)
    except (ValueError, RecursionError):
        return json.dumps(data.decode(errors="replace") or None).encode()
    return data


def _refuse(constant: str) -> NoReturn:
    raise ValueError(f"{constant} is not JSON")


class JsonLines:
    """Reads items, one a line, from chunks that are cut anywhere."""

    def __init__(self) -> None:
        self.error: AgentError | None = None  # Once the program has reported one.
        self._partial = bytearray()
        self._after_return = False
        self._first = True

    @property
    def pending(self) -> int:
        """The size of the item that is still arriving."""
        return len(self._partial)

    def feed(self, chunk: bytes) -> list[bytes]:
        """The items that this chunk completes, each as one line of JSON."""
        if not chunk:
            return []
        # A CRLF may have been cut in two.
        whole = chunk.removeprefix(b"\n") if self._after_return else chunk
        self._after_return = chunk.endswith(b"\r")
        *ended, rest = _LINE_END.split(whole)
        items = []
        for piece in ended:
            line, self._partial = bytes(self._partial) + piece, bytearray()
            if self._first:
                line, self._first = line.removeprefix(_BOM), False
            if self.error is None and (item := self._item(line)) is not None:
                items.append(item)
        self._partial += rest
        return items

    def finish(self) -> list[bytes]:
        """The last item, if the program left out the line ends after it."""
        return self.feed(b"\r\r")

    def _item(self, line: bytes) -> bytes | None:
        return as_json(line) if line.strip() else None


class ServerSentEvents(JsonLines):
    """Each event's data is an item. An `error` event fails the call, and `done` is no item."""

    def __init__(self) -> None:
        super().__init__()
        self._name = b""
        self._data = bytearray()

    @property
    def pending(self) -> int:
        return super().pending + len(self._data)

    def _item(self, line: bytes) -> bytes | None:
        field, _, value = line.partition(b":")
        if field == b"data":
            self._data += value.removeprefix(b" ") + b"\n"
        elif field == b"event":
            self._name = value.strip()
        if line:
            return None
        name, data = self._name, bytes(self._data)
        self._name, self._data = b"", bytearray()
        if name == b"error":
            self.error = AgentError.from_json(data.strip() or b"The stream failed.", 500)
        # Both endings are conventions: PAR's own, and that of OpenAI's streams.
        is_ending = data == b"[DONE]\n" or (name == b"done" and data.strip() in (b"", b"{}"))
        if self.error or is_ending or not data:
            return None
        # In valid JSON, a line end can only be white space.
        return as_json(data[:-1]).replace(b"\n", b" ") if data[:-1] else b'""'


def stream_reader(content_type: bytes) -> JsonLines | None:
    """None if a reply of this type is one result."""
    media_type = content_type.partition(b";")[0].strip().lower()
    if media_type == b"text/event-stream":
        return ServerSentEvents()
    return JsonLines() if media_type in _JSON_LINES else None
