"""A generator's items on their way to disk. A quick stream shares one write among many."""

import asyncio
import time

from par_supervisor.bodies import LARGE
from par_supervisor.features.runs.changes import Changes
from par_supervisor.features.runs.journal import Journal

_WRITE_INTERVAL = 0.01
_LARGEST_BACKLOG = 256 * 1024
_ITEM_OVERHEAD = 64


class Items:
    """Lets a stream get a little ahead of the disk. A write that failed fails the next item."""

    def __init__(self, journal: Journal, seq: int) -> None:
        self._journal = journal
        self._seq = seq
        self._waiting: list[bytes] = []
        self._backlog = 0
        self._next_write = 0.0
        self._timer: asyncio.Handle | None = None
        self._last_write: asyncio.Future[None] | None = None
        self._failure: BaseException | None = None

    async def add(self, item: bytes) -> None:
        if self._failure is not None:
            raise self._failure
        self._waiting.append(item)
        self._backlog += _weight(item)
        if self._backlog > _LARGEST_BACKLOG:
            if failure := await self.settle():
                raise failure
        elif self._timer is None:
            self._journal.held_back.add(self._flush)
            delay = max(0.0, self._next_write - time.monotonic())
            self._timer = asyncio.get_running_loop().call_later(delay, self._flush)

    async def settle(self) -> BaseException | None:
        """Waits until all so far are on disk. Returns the cause if any is not."""
        self._flush()
        if self._last_write is not None:
            await asyncio.wait([self._last_write])
        return self._failure

    def _flush(self) -> None:
        self._journal.held_back.discard(self._flush)
        if self._timer is not None:
            self._timer.cancel()
        items, self._waiting, self._timer = self._waiting, [], None
        if not items:
            return

        def store(changes: Changes) -> None:
            changes.require_under_way(self._seq)
            changes.add_events(self._seq, "item", items)

        def written(write: asyncio.Future[None]) -> None:
            self._backlog -= sum(map(_weight, items))
            failure = write.exception()
            self._failure = self._failure or failure

        self._next_write = time.monotonic() + _WRITE_INTERVAL
        self._last_write = self._journal.write(store, large=max(map(len, items)) > LARGE)
        self._last_write.add_done_callback(written)


def _weight(item: bytes) -> int:
    return len(item) + _ITEM_OVERHEAD
