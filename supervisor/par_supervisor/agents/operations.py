"""Runs what an operator asks for to its end, even if the client leaves."""

import asyncio
import contextlib
import sqlite3
from collections.abc import Awaitable, Callable, Iterator
from typing import TypeVar

from par_supervisor.core.errors import storage_failure
from par_supervisor.core.tasks import Tasks
from par_wire.errors import AgentError

T = TypeVar("T")


class Operations:
    """While one is under way, no package or environment is collected."""

    def __init__(self) -> None:
        self.ended = asyncio.Event()
        self._tasks = Tasks()
        self._held = 0
        self._closing = False

    @property
    def under_way(self) -> bool:
        return bool(self._held or self._tasks)

    @contextlib.contextmanager
    def hold(self) -> Iterator[None]:
        """Count as an operation, for a task that has another owner."""
        self._held += 1
        try:
            yield
        finally:
            self._held -= 1
            self.ended.set()

    def start(self, work: Callable[[], Awaitable[T]]) -> asyncio.Task[T]:
        async def run() -> T:
            try:
                return await work()
            except (OSError, sqlite3.DatabaseError) as error:
                raise storage_failure(error) from error
            finally:
                self.ended.set()

        operation = self._tasks.start(run())
        if self._closing:
            operation.cancel()
        return operation

    async def close(self) -> None:
        self._closing = True
        await self._tasks.close()


async def outcome(operation: asyncio.Task[T]) -> T:
    """Its result. If the caller is cancelled, the operation goes on."""
    await asyncio.wait([operation])
    if operation.cancelled():
        message = "The supervisor is shutting down. Try again once it has restarted."
        raise AgentError("unavailable", message, 503)
    return operation.result()
