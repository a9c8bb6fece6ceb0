"""Agents' logs: their files, and the readers that follow them."""

import asyncio
import contextlib
import logging
import os
from collections.abc import AsyncIterator
from datetime import UTC, datetime
from io import BufferedReader
from pathlib import Path

_BLOCK = 64 * 1024
_FOLLOWER_BACKLOG = 4 * 2**20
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
