"""Reads a worker's output. It is always read, and dropped past a rate, so it can stall nobody."""

import asyncio
import codecs
import os
import time
from collections import deque
from typing import Any

from par_supervisor.core.handover import Descriptor
from par_supervisor.workers.logs import AgentLog
from par_wire.redaction import Redactor

_BYTES_PER_SECOND = 2**20
_BURST = 4 * _BYTES_PER_SECOND
_LONGEST_LINE = 64 * 1024
_TAIL_CHARACTERS = 4000
_TAIL_LINES = 25
_HELD_LINES = 200
_HELD_LINE_LENGTH = 1000


class OutputReader:
    """Copies one worker's output to its agent's log, with secrets masked.

    Past its rate, only the latest lines are held, and written once the rate allows. A flood often
    ends with the traceback that explains it.
    """

    def __init__(self, pipe: int | None, pid: int, log: AgentLog, redactor: Redactor) -> None:
        self.bytes_read = 0
        self._pipe = pipe
        self._pid = pid
        self._log = log
        self._redactor = redactor
        self._decode = codecs.getincrementaldecoder("utf-8")(errors="replace").decode
        self._unfinished = ""
        self._tail = ""
        self._allowance = float(_BURST)
        self._refilled = time.monotonic()
        self._excess = 0  # Characters past the rate, whether held or dropped.
        self._held: deque[str] = deque(maxlen=_HELD_LINES)
        self._release_timer: asyncio.TimerHandle | None = None
        if pipe is not None:
            os.set_blocking(pipe, False)
            asyncio.get_running_loop().add_reader(pipe, self._read)

    def last_lines(self) -> str:
        """What it printed last, up to this moment."""
        for _ in range(16):
            if not self._read():
                break
        self._release_held()
        text = self._redactor.text(self._tail + self._unfinished)[-_TAIL_CHARACTERS:]
        return "\n".join(text.splitlines()[-_TAIL_LINES:]).strip()

    def close(self) -> None:
        self.last_lines()
        if self._pipe is not None:
            self._end(self._pipe)

    def save(self) -> dict[str, Any]:
        self._release_held()
        pipe = None if self._pipe is None else Descriptor(self._pipe)
        return {"pipe": pipe, "unfinished": self._unfinished, "tail": self._tail}

    def load(self, saved: dict[str, Any]) -> None:
        self._unfinished, self._tail = saved["unfinished"], saved["tail"]

    def release(self) -> None:
        self._unfinished = ""
        if self._pipe is not None:
            self._end(self._pipe)

    def _end(self, pipe: int) -> None:
        asyncio.get_running_loop().remove_reader(pipe)
        os.close(pipe)
        self._pipe = None
        if self._unfinished:
            self._take("\n")
        self._release_held()

    def _read(self) -> bool:
        if self._pipe is None:
            return False
        try:
            data = os.read(self._pipe, 65536)
        except BlockingIOError:
            return False
        self.bytes_read += len(data)
        if data:
            self._take(self._decode(data))
        else:
            self._end(self._pipe)
        return bool(data)

    def _take(self, text: str) -> None:
        lines, newline, self._unfinished = (self._unfinished + text).rpartition("\n")
        if newline:
            self._record(lines)
        if len(self._unfinished) > _LONGEST_LINE + self._redactor.longest:
            # The end is held back, since a secret may begin there.
            masked = self._redactor.text(self._unfinished)
            cut = max(0, len(masked) - self._redactor.longest)
            self._unfinished = masked[cut:]
            self._record(masked[:cut])

    def _record(self, lines: str) -> None:
        now = time.monotonic()
        self._allowance = min(_BURST, self._allowance + (now - self._refilled) * _BYTES_PER_SECOND)
        self._refilled = now
        kept = _TAIL_CHARACTERS + self._redactor.longest
        self._tail = (self._tail + self._redactor.text(lines[-2 * kept :]) + "\n")[-kept:]
        if self._allowance > 0 and not self._held:
            self._write(self._redactor.text(lines))
        else:
            self._hold(lines)

    def _hold(self, lines: str) -> None:
        self._excess += len(lines) + 1
        for line in lines.rsplit("\n", _HELD_LINES)[-_HELD_LINES:]:
            # Masked first, since a cut could leave half of a secret.
            self._held.append(_shortened(self._redactor.text(line)))
        if self._release_timer is None:
            self._release_timer = asyncio.get_running_loop().call_later(
                -self._allowance / _BYTES_PER_SECOND, self._release_held
            )

    def _release_held(self) -> None:
        if self._release_timer is None:
            return
        self._release_timer.cancel()
        text = "\n".join(self._held)
        if (dropped := self._excess - len(text) - 1) > 0:
            self._log.note(f"Dropped {dropped:,} characters: the worker prints too fast.")
        self._write(text)
        self._held.clear()
        self._excess, self._release_timer = 0, None

    def _write(self, text: str) -> None:
        # Each write also costs a system call or two, however short it is.
        self._allowance -= self._log.write(self._pid, text) + 256


def _shortened(line: str) -> str:
    half = _HELD_LINE_LENGTH // 2
    return line if len(line) <= _HELD_LINE_LENGTH else f"{line[:half]}…{line[-half:]}"
