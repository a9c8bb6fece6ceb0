"""A stream of JSON items as server-sent events, ended by `done` or `error`."""

import json

from par_wire.errors import AgentError

EVENT_STREAM = (b"content-type", b"text/event-stream")
DONE_EVENT = b"event: done\ndata: {}\n\n"


def item_event(item: bytes) -> bytes:
    return b"data: %s\n\n" % item


def error_event(error: AgentError, request_id: str) -> bytes:
    """The last event of a failed stream. It holds the status, as the response's was 200."""
    data = json.dumps(error.envelope(request_id) | {"status": error.status})
    return b"event: error\ndata: %s\n\n" % data.encode()


class EventReader:
    """Reads an export's event stream from chunks cut anywhere."""

    def __init__(self) -> None:
        self.done = False
        self.error: AgentError | None = None
        self._buffer = bytearray()

    @property
    def pending(self) -> int:
        return len(self._buffer)

    def feed(self, chunk: bytes) -> list[bytes]:
        """The items that this chunk completes, as JSON."""
        searched = max(0, len(self._buffer) - 1)
        self._buffer += chunk
        if self._buffer.find(b"\n\n", searched) < 0:
            return []
        *events, self._buffer = self._buffer.split(b"\n\n")
        items = []
        for event in events:
            kind, _, data = bytes(event).partition(b"data: ")
            if not kind and data:
                items.append(data)
            elif kind == b"event: done\n":
                self.done = True
            elif kind == b"event: error\n":
                self.error = AgentError.from_json(data, json.loads(data).get("status", 500))
        return items
