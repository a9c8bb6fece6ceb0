"""Agents' logs. Output is always read, and dropped past a rate, so that it can stall nobody."""

import asyncio
import codecs
import contextlib
import logging
import os
import time
from collections import deque
from collections.abc import AsyncIterator
from datetime import UTC, datetime
from io import BufferedReader
from pathlib import Path
from typing import Any

from par_supervisor.core.handover import Descriptor
from par_wire.redaction import Redactor

_BYTES_PER_SECOND = 2**20
_BURST = 4 * _BYTES_PER_SECOND
_LONGEST_LINE = 64 * 1024
_TAIL_CHARACTERS = 4000
_TAIL_LINES = 25
_HELD_LINES = 200
_HELD_LINE_LENGTH = 1000
_BLOCK = 64 * 1024
_FOLLOWER_BACKLOG = _BURST
# With JSON logs, agents' output joins the supervisor's own.
_echo = logging.getLogger("par.agents")


def _stamp(source: object) -> str:
    return f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ} [{source}] "


def _read_last_lines(files: list[tuple[BufferedReader, int]], lines: int) -> str:
    """Reads backwards through these files, given with their sizes and newest first."""
    blocks: list[bytes] = []
    for file, size in files:
        for end in range(size, 0, -_BLOCK):
            start = file.seek(max(0, end - _BLOCK))
            block = file.read(end - start)
            if (found := block.count(b"\n")) > lines:
                blocks.append(block.split(b"\n", found - lines)[-1])
                return b"".join(reversed(blocks)).decode(errors="replace")
            blocks.append(block)
            lines -= found
    return b"".join(reversed(blocks)).decode(errors="replace")


class _Follower:
    """What one reader has yet to take."""

    def __init__(self) -> None:
        self.ended = False
        self.news = asyncio.Event()
        self._entries: list[str] = []
        self._size = 0

    def add(self, entry: str) -> None:
        if self._size < _FOLLOWER_BACKLOG:
            self._entries.append(entry)
            self._size += len(entry)
            if self._size >= _FOLLOWER_BACKLOG:
                self._entries.append(_stamp("par") + "Skipped ahead: you are reading too slowly.\n")
            self.news.set()

    def take(self) -> str:
        entries, self._entries, self._size = self._entries, [], 0
        self.news.clear()
        return "".join(entries)


class AgentLog:
    """Two files of half the size limit each: the current one and the one before."""

    def __init__(self, folder: Path, name: str, limit: int) -> None:
        self._current, self._older = folder / f"{name}.log", folder / f"{name}.log.1"
        self._name = name
        self._limit = limit
        self._followers: set[_Follower] = set()
        self._followed: BufferedReader | None = None

    def note(self, message: str) -> None:
        self.write("par", message)

    def write(self, source: object, text: str) -> int:
        """Add these lines, and return how many bytes that took."""
        _echo.debug(text, extra={"fields": {"agent": self._name, "source": str(source)}})
        stamp = _stamp(source)
        entry = stamp + text.replace("\n", "\n" + stamp) + "\n"
        for follower in self._followers:
            follower.add(entry)
        data = entry.encode(errors="replace")
        current = self._current
        with contextlib.suppress(OSError):  # On a full disk, the log is what gives way.
            if current.exists() and current.stat().st_size + len(data) > self._limit // 2:
                current.replace(self._older)
            with open(current, "ab", buffering=0) as file:
                file.write(data[-(self._limit // 2) :])
        return len(data)

    async def last(self, lines: int) -> str:
        """The last lines as of this call. What is written while they are read is not among them."""
        with contextlib.ExitStack() as stack:
            files = []
            for path in (self._current, self._older):
                with contextlib.suppress(FileNotFoundError):
                    file = stack.enter_context(open(path, "rb"))
                    files.append((file, file.seek(0, os.SEEK_END)))
            return await asyncio.to_thread(_read_last_lines, files, lines)

    async def follow(self, lines: int) -> AsyncIterator[str]:
        follower = _Follower()
        self._followers.add(follower)
        try:
            yield await self.last(lines)
            while (entries := follower.take()) or not follower.ended:
                if entries:
                    yield entries
                else:
                    await follower.news.wait()
        finally:
            self._followers.discard(follower)

    def follow_file(self) -> None:
        """After a reload, give our followers what the successor has written since the last call."""
        with contextlib.suppress(OSError):
            if self._followed is None and self._followers:
                self._followed = self._current.open("rb")
                self._followed.seek(0, os.SEEK_END)
            while file := self._followed:
                replaced = not os.path.samestat(os.fstat(file.fileno()), self._current.stat())
                if text := file.read().decode(errors="replace"):
                    for follower in self._followers:
                        follower.add(text)
                if not replaced:
                    break
                self._followed = self._current.open("rb")
                file.close()

    def end_following(self) -> None:
        for follower in self._followers:
            follower.ended = True
            follower.news.set()

    def delete(self) -> None:
        self.end_following()
        for path in (self._older, self._current):
            path.unlink(missing_ok=True)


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
