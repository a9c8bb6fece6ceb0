"""Carries JSON past a library that would parse or copy it.

The library is given a short mark. In what it writes, each mark is then replaced by its JSON.
"""

import re
import secrets
from functools import cached_property

from starlette.types import Message, Send

from par_supervisor.bodies.memory import Lease
from par_supervisor.bodies.transfer import send_pieces

_MARK = re.compile(rb'"(par-[0-9a-f]{32}-\d+)"')


class StandIns:
    """For one request. Its marks are random, so no caller's or agent's text is taken for one."""

    def __init__(self) -> None:
        # The size of all that it has been given.
        self.size = 0
        self._count = 0
        # By mark: the JSON, and the brackets around the mark that go with it.
        self._held: dict[bytes, tuple[bytes, bytes]] = {}

    @cached_property
    def prefix(self) -> str:
        return f"par-{secrets.token_hex(16)}"

    def mark(self, data: bytes, brackets: bytes = b"") -> str:
        """A new mark for `data`. With `brackets`, `data` also replaces the container around it."""
        self._count += 1
        self.size += len(data)
        mark = f"{self.prefix}-{self._count}"
        self._held[mark.encode()] = data, brackets
        return mark

    def take(self, mark: bytes) -> bytes | None:
        held = self._held.pop(mark, None)
        return held[0] if held else None

    def clear(self) -> None:
        self._held.clear()

    def fill_in(self, text: bytes) -> list[bytes]:
        """Whole JSON documents or events, in pieces, with the data in place of its marks."""
        pieces, done = list[bytes](), 0
        for found in _MARK.finditer(text) if self._held else ():
            if held := self._held.pop(found[1], None):
                (data, brackets), (start, end) = held, found.span()
                if brackets:
                    start = text.rindex(brackets[:1], done, start)
                    end = text.index(brackets[1:], end) + 1
                pieces += text[done:start], data
                done = end
        return [*pieces, text[done:]]

    async def send(self, send: Send, message: Message, lease: Lease) -> None:
        """Passes on a message of a library's ASGI reply."""
        if message["type"] == "http.response.start" and self._held:
            message["headers"] = [h for h in message["headers"] if h[0] != b"content-length"]
        elif message["type"] == "http.response.body" and self._held:
            pieces = self.fill_in(message.get("body", b""))
            await send_pieces(send, pieces, message.get("more_body", False), lease)
            return
        await send(message)
