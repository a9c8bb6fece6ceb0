"""Writes the ledger's changes and the calls' records to the store, a moment after they happen."""

import asyncio
import contextlib
from functools import partial

from par_supervisor.features.models.records import ModelCall, Records
from par_supervisor.store.writer import StorageFailed, Writer
from par_wire.models.ledger import Ledger

# Changes of this long share a commit. A SIGKILL loses them, and those of the commit under way.
SAVE_AFTER = 0.05
_RETRY_AFTER = 1.0
_MOST_WAITING_BYTES = 64 * 2**20


class Saver:
    def __init__(self, ledger: Ledger, writer: Writer) -> None:
        self._ledger = ledger
        self._writer = writer
        self._records = Records()
        self._calls: list[tuple[ModelCall, bytes]] = []
        self._bytes = 0
        self._changed = asyncio.Event()

    @property
    def is_idle(self) -> bool:
        return not self._calls

    def note_change(self) -> None:
        self._changed.set()

    def add(self, call: ModelCall, prompts: bytes) -> None:
        if self._bytes > _MOST_WAITING_BYTES:  # The disk can't keep up.
            prompts = b""
        self._bytes += len(prompts)
        self._calls.append((call, prompts))
        self._changed.set()

    def forget(self, agent: str) -> None:
        self._ledger.forget(agent)
        self._calls = [each for each in self._calls if each[0].agent != agent]

    async def run(self) -> None:
        while True:
            await self._changed.wait()
            await asyncio.sleep(SAVE_AFTER)
            self._changed.clear()
            if not await self.save():
                self._changed.set()
                await asyncio.sleep(_RETRY_AFTER)

    async def save(self) -> bool:
        """If the store fails, these calls' records are lost, but what they spent is not."""
        calls, large = self._calls, self._bytes > 0
        self._calls, self._bytes = [], 0
        # Even an empty write waits for those before it, so that a reader then sees them all.
        written = self._writer.write(partial(self._records.add, calls=calls), large=large)
        try:
            await self._ledger.save(self._writer.write)
        except StorageFailed:
            return False
        finally:
            with contextlib.suppress(StorageFailed):
                await written
        return True
