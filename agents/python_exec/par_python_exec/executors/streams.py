"""Non-blocking I/O on descriptors. Unlike asyncio's transports, a Reader can be drained at once."""

import asyncio
import os
from collections.abc import Callable

_CHUNK = 65536
_LARGEST_PIPE = 16 * _CHUNK
_FLOOD_PAUSE = 0.002


class Reader:
    """Reads a descriptor that it owns. If `receive` returns True, it pauses to spare the loop."""

    def __init__(
        self,
        descriptor: int,
        receive: Callable[[bytes], bool],
        at_end: Callable[[], None] = lambda: None,
    ) -> None:
        self._descriptor = descriptor
        self._receive = receive
        self._at_end = at_end
        self._open = True
        self._loop = asyncio.get_running_loop()
        os.set_blocking(descriptor, False)
        self._resume()

    def drain(self) -> None:
        for _ in range(_LARGEST_PIPE // _CHUNK):
            data = self._read()
            if data:
                self._receive(data)
            if len(data) < _CHUNK:
                return

    def close(self) -> None:
        if self._open:
            self._open = False
            self._loop.remove_reader(self._descriptor)
            os.close(self._descriptor)

    def _read(self) -> bytes:
        if not self._open:
            return b""
        try:
            data = os.read(self._descriptor, _CHUNK)
        except BlockingIOError:
            return b""
        except OSError:
            data = b""
        if not data:
            self.close()
            self._at_end()
        return data

    def _on_readable(self) -> None:
        if (data := self._read()) and self._receive(data) and self._open:
            self._loop.remove_reader(self._descriptor)
            self._loop.call_later(_FLOOD_PAUSE, self._resume)

    def _resume(self) -> None:
        if self._open:
            self._loop.add_reader(self._descriptor, self._on_readable)


class Writer:
    """Writes without blocking to its own copy of a descriptor."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = os.dup(descriptor)
        self._pending = bytearray()
        self._waiting = False
        self._loop = asyncio.get_running_loop()

    def write(self, data: bytes) -> None:
        self._pending += data
        self._flush()

    def close(self) -> None:
        self._loop.remove_writer(self._descriptor)
        os.close(self._descriptor)

    def _flush(self) -> None:
        try:
            del self._pending[: os.write(self._descriptor, self._pending)]
        except BlockingIOError:
            pass
        except OSError:  # the other end is gone, which its Reader reports
            self._pending.clear()
        if self._pending and not self._waiting:
            self._loop.add_writer(self._descriptor, self._flush)
        elif self._waiting and not self._pending:
            self._loop.remove_writer(self._descriptor)
        self._waiting = bool(self._pending)
