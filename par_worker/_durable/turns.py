"""Hands steps their outcomes one at a time, in the order in which they were stored.

So a replay sees the same winner of a race, and the same order from `as_completed`.
"""

import asyncio
from collections import deque
from collections.abc import Iterable
from itertools import islice

from par_worker._durable.branches import Branches

# Turns of the loop between two outcomes, for the first to reach whatever waits on it.
_PAUSE = 16


class Turns:
    def __init__(self, branches: Branches, stored: Iterable[str]) -> None:
        self._branches = branches
        self._due = deque(stored)
        self._waiting: dict[str, asyncio.Future[None]] = {}
        self._to_replay = len(self._due)
        self._pausing = False
        self._loop = asyncio.get_running_loop()
        # Set once each stored step has had its turn. No new step begins sooner.
        self.replayed = asyncio.Event()
        self._release()

    @property
    def replaying(self) -> bool:
        return self._to_replay > 0

    @property
    def awaited(self) -> str | None:
        """The position of the stored step that the handler must ask for next."""
        stored = islice(self._due, max(0, self._to_replay))
        return next((position for position in stored if position not in self._waiting), None)

    def wait(self, position: str, *, new: bool = False) -> asyncio.Future[None]:
        if new:
            self._due.append(position)
        turn = self._waiting[position] = self._loop.create_future()
        if not self._pausing:
            self._release()
        return turn

    def _release(self, pause: int = 0) -> None:
        self._pausing = pause > 0
        if pause:
            self._loop.call_soon(self._release, pause - 1)
            return
        if self._to_replay <= 0:
            self.replayed.set()
        if self._due and (turn := self._waiting.pop(self._due[0], None)) is not None:
            self._due.popleft()
            self._to_replay -= 1
            if not turn.cancelled():
                turn.set_result(None)
            self._release(_PAUSE if self._branches.has_forked else 0)
