"""A link that a reload can pass to another process. The far end notices nothing."""

import asyncio
import itertools
import json
import socket
from collections.abc import Iterable
from typing import Any

from par_supervisor.core.handover import Descriptor
from par_wire.link import Link
from par_wire.messages import Route, RunFollow, RunWait

# These only wait, maybe for long, so the successor serves them again from the start.
_REPEATABLE = {kind.method for kind in (Route, RunFollow, RunWait)}


class MovableLink(Link):
    def __init__(self, *, trusts: bool = False) -> None:
        super().__init__(trusts=trusts)
        self._requests: dict[object, dict[str, Any]] = {}  # Those being served, by task.
        self._unsent: list[bytes] = []
        self._paused = False
        self._opening: asyncio.Task[None] | None = None

    def serves(self, method: str) -> bool:
        return any(request["method"] == method for request in self._requests.values())

    def pause(self, paused: bool) -> None:
        self._paused = paused
        if self._transport and not self._transport.is_closing():
            (self._transport.pause_reading if paused else self._transport.resume_reading)()

    def is_settled(self) -> bool:
        transport = self._transport
        if transport is None or transport.is_closing() or transport.get_write_buffer_size():
            return False
        methods = [request["method"] for request in self._requests.values()]
        return len(methods) == len(self._serving) and _REPEATABLE.issuperset(methods)

    def save(self) -> dict[str, Any]:
        assert self._transport is not None
        return {
            "socket": Descriptor(self._transport.get_extra_info("socket").fileno()),
            "next_id": next(self._ids),
            "requests": list(self._requests.values()),
            "unread": self._buffer.decode("latin-1"),
        }

    def load(self, saved: dict[str, Any]) -> None:
        """Go on where the saved one stopped. It is opened in the background."""

        async def reopen() -> None:
            await self.open(socket.socket(fileno=saved["socket"]))
            for line in self._unsent:
                self._send(line)
            self._unsent.clear()
            for request in saved["requests"]:
                self._dispatch(bytearray(json.dumps(request).encode()))

        self._ids = itertools.count(saved.get("next_id", 1))
        self._buffer = bytearray(saved.get("unread", "").encode("latin-1"))
        saved.setdefault("requests", [])
        self._opening = asyncio.create_task(reopen())

    def _count_held(self, change: int) -> None:
        super()._count_held(change)
        if self._paused:
            self.pause(True)

    async def _serve(self, number: int, method: str, params: dict[str, Any]) -> None:
        task = asyncio.current_task()
        self._requests[task] = {"id": number, "method": method, "params": params}
        try:
            await super()._serve(number, method, params)
        finally:
            del self._requests[task]

    def _send(self, line: bytes) -> None:
        if self._transport is None and self._opening is not None:
            self._unsent.append(line)
        else:
            super()._send(line)


def pause_all(links: Iterable[MovableLink], paused: bool) -> None:
    for link in links:
        link.pause(paused)
