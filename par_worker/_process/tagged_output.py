"""Begins each line printed or logged during a call with its request id, for JSON logs."""

import functools
import logging
import sys
import threading
from collections.abc import Iterable
from typing import Any, TextIO

from par_worker.context import CURRENT

_LONGEST_HELD = 64 * 1024


class _Line(threading.local):
    held = ""
    begun = False


class _TaggedStream:
    """`print` writes a line in pieces, so each thread's is held until it ends or is flushed."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self._line = _Line()

    def write(self, text: str) -> int:
        self._line.held += text
        if "\n" in text or len(self._line.held) > _LONGEST_HELD:
            self._pass_on()
        return len(text)

    def writelines(self, lines: Iterable[str]) -> None:
        self.write("".join(lines))

    def flush(self) -> None:
        self._pass_on()
        self._stream.flush()

    def _pass_on(self) -> None:
        line = self._line
        text, line.held = line.held, ""
        if not text:
            return
        if ctx := CURRENT.get(None):
            tag = f"[request {ctx.request_id}] "
            text = ("" if line.begun else tag) + text[:-1].replace("\n", "\n" + tag) + text[-1]
        line.begun = not text.endswith("\n")
        self._stream.write(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


@functools.cache  # A template has done it for its forks.
def tag_output() -> None:
    """Wrap stdout and stderr themselves, so that it works however the agent sets up `logging`."""
    sys.stdout, sys.stderr = _TaggedStream(sys.stdout), _TaggedStream(sys.stderr)
    if logging.lastResort is not None:
        logging.lastResort.setFormatter(logging.Formatter("%(levelname)s %(message)s"))
