"""Standard output and error that never make the supervisor wait for their reader.

A write to a full pipe or a paused terminal blocks, and on the event loop that stops every call.
O_NONBLOCK is no answer, because it would also apply to every process that shares the descriptor.
So a thread does the writing, from a queue of bounded size.
"""

import atexit
import io
import logging
import os
import select
import stat
import sys
import threading
import time
from typing import Any

_QUEUE_BYTES = 4 * 2**20
_EXIT_DRAIN_TIMEOUT = 3.0
log = logging.getLogger("par")


class QueuedWriter(io.RawIOBase):
    """Each write is queued whole or, when the queue is full, dropped whole."""

    def __init__(self, descriptor: int) -> None:
        self.dropped_lines = 0
        self._descriptor = descriptor
        self._queue = bytearray()
        self._writing = False
        self._changed = threading.Condition()
        threading.Thread(target=self._write_queued, name="par-output", daemon=True).start()

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self._descriptor

    def write(self, data: Any) -> int:
        with self._changed:
            if len(self._queue) < _QUEUE_BYTES:
                self._queue += data
                self._changed.notify_all()
            else:
                self.dropped_lines += bytes(data).count(b"\n")
        return len(data)

    def drain(self, seconds: float) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._queue and not self._writing, seconds)

    def _write_queued(self) -> None:
        reported, delivered = 0, True
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._queue)
                batch, self._queue, self._writing = self._queue, bytearray(), True
                unreported = self.dropped_lines - reported
            # Report drops now that the queue has room, unless writes fail and would lose that too.
            if unreported and delivered:
                log.warning("Dropped %s lines of output that nothing read.", f"{unreported:,}")
                reported += unreported
            delivered = self._deliver(batch)
            with self._changed:
                self.dropped_lines += batch.count(b"\n")
                self._writing = False
                self._changed.notify_all()

    def _deliver(self, batch: bytearray) -> bool:
        """Removes what it writes from the batch. False if the reader is gone."""
        while batch:
            try:
                del batch[: os.write(self._descriptor, batch)]
            except BlockingIOError:  # Another process has made the descriptor non-blocking.
                select.select([], [self._descriptor], [])
            except OSError:
                return False
        return True


_writers: list[QueuedWriter] = []


def queue_standard_streams() -> None:
    """Replace sys.stdout and sys.stderr for the rest of the process's life.

    A regular file has no reader to wait for. It is left alone, so that even a kill loses no line.
    """
    for name in ("stdout", "stderr"):
        stream = getattr(sys, name)
        if stream is None or stream is not getattr(sys, f"__{name}__"):
            continue
        if not stat.S_ISREG(os.fstat(stream.fileno()).st_mode):
            _writers.append(writer := QueuedWriter(stream.fileno()))
            buffer: Any = writer  # Typeshed asks for a `name`, which TextIOWrapper does not need.
            text = io.TextIOWrapper(
                buffer, stream.encoding, "backslashreplace", line_buffering=True
            )
            setattr(sys, name, text)
    atexit.register(drain_standard_streams, _EXIT_DRAIN_TIMEOUT)


def drain_standard_streams(seconds: float) -> None:
    """Wait until all that is queued has been written, but no longer than this."""
    deadline = time.monotonic() + seconds
    for writer in _writers:
        writer.drain(deadline - time.monotonic())


def dropped_lines() -> int:
    return sum(writer.dropped_lines for writer in _writers)
