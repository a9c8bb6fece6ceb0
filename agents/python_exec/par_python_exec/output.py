"""Collects what a call prints and draws, within limits, and passes it to a listener as it comes."""

import asyncio
import codecs
from collections.abc import AsyncIterator, Callable
from typing import Literal

from par_python_exec.models import Event, Image, ImageEvent, OutputEvent, to_base64
from par_python_exec.program.frames import MAX_FRAME

MAX_IMAGES = 50
MAX_IMAGE_BYTES = 2 * MAX_FRAME
_JOIN_UP_TO = 16384

Listener = Callable[[Event], None]
StreamName = Literal["stdout", "stderr"]


class CappedText:
    """Keeps the head and the tail of a stream of bytes."""

    def __init__(self, limit: int) -> None:
        self.size = 0
        self._half = limit // 2
        self._head = bytearray()
        self._tail = bytearray()

    def add(self, data: bytes) -> None:
        self.size += len(data)
        room = self._half - len(self._head)
        self._head += data[:room]
        self._tail += data[room:]
        del self._tail[: max(0, len(self._tail) - self._half)]

    def text(self) -> str:
        if not self.size:
            return ""
        omitted = self.size - len(self._head) - len(self._tail)
        gap = f"\n[... {omitted:,} bytes omitted ...]\n".encode() if omitted else b""
        return (self._head + gap + self._tail).decode(errors="replace")


class Output:
    def __init__(self, limit: int) -> None:
        self.images: list[Image] = []
        self._limit = limit
        self._texts = {"stdout": CappedText(limit), "stderr": CappedText(limit)}
        self._image_bytes = 0
        self._images_dropped = False
        self._listener: Listener | None = None
        self._decoders: dict[str, codecs.IncrementalDecoder] = {}

    def listen(self, listener: Listener) -> None:
        """Streams output to `listener`, starting with what was printed since the last call."""
        self._listener = listener
        for name in ("stdout", "stderr"):
            self._decoders[name] = codecs.getincrementaldecoder("utf-8")(errors="replace")
            if earlier := self.text(name):
                listener(OutputEvent(type=name, text=earlier))

    def write(self, name: StreamName, data: bytes) -> bool:
        """Adds output to a stream. Returns whether the stream is past its limit."""
        room = self._limit - self._texts[name].size
        self._texts[name].add(data)
        if self._listener and room >= 0:
            text = self._decoders[name].decode(data[:room])
            if len(data) > room:
                text += "\n[... too much output: its end will be in the result ...]\n"
            if text:
                self._listener(OutputEvent(type=name, text=text))
        return len(data) > room

    def add_image(self, png: bytes) -> bool:
        """Adds an image if there is room. Returns whether it had to be dropped."""
        if len(self.images) >= MAX_IMAGES or self._image_bytes + len(png) > MAX_IMAGE_BYTES:
            if not self._images_dropped:
                self._images_dropped = True
                self.write("stderr", b"[Some figures were left out: draw fewer in one call.]\n")
            return True
        self._image_bytes += len(png)
        self.images.append(Image(base64=to_base64(png)))
        if self._listener:
            self._listener(ImageEvent(base64=self.images[-1].base64))
        return False

    def text(self, name: StreamName) -> str:
        return self._texts[name].text()


class EventQueue:
    """Events that wait for a slow reader. Adjacent text is joined, so small writes cost little."""

    def __init__(self) -> None:
        self._events: list[Event] = []
        self._arrived = asyncio.Event()
        self._closed = False

    def put(self, event: Event) -> None:
        last = self._events[-1] if self._events else None
        if (
            isinstance(event, OutputEvent)
            and isinstance(last, OutputEvent)
            and last.type == event.type
            and len(last.text) < _JOIN_UP_TO
        ):
            last.text += event.text
        else:
            self._events.append(event)
        self._arrived.set()

    def close(self) -> None:
        self._closed = True
        self._arrived.set()

    async def __aiter__(self) -> AsyncIterator[Event]:
        while self._events or not self._closed:
            await self._arrived.wait()
            self._arrived.clear()
            events, self._events = self._events, []
            for event in events:
                yield event
