"""An owner for background tasks, so that none is lost and none fails in silence."""

import asyncio
import logging
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from typing import Any, ClassVar, TypeVar

from par_supervisor.core.errors import StoreDamaged, is_corruption
from par_wire.errors import AgentError

T = TypeVar("T")
log = logging.getLogger("par")


class Tasks:
    _everyones: ClassVar[set[asyncio.Task[Any]]] = set()

    def __init__(self) -> None:
        self._running: set[asyncio.Task[Any]] = set()

    def __len__(self) -> int:
        return len(self._running)

    def start(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = asyncio.create_task(work)
        self._running.add(task)
        self._everyones.add(task)
        task.add_done_callback(self._finished)
        return task

    def cancel(self) -> None:
        for task in self._running:
            task.cancel()

    @classmethod
    def cancel_all(cls) -> None:
        """After a reload, all background work is the successor's."""
        for task in cls._everyones:
            task.cancel()

    async def wait(self) -> None:
        while self._running:
            await asyncio.wait(self._running)

    async def close(self) -> None:
        self.cancel()
        await self.wait()

    def _finished(self, task: asyncio.Task[Any]) -> None:
        self._running.discard(task)
        self._everyones.discard(task)
        error = None if task.cancelled() else task.exception()
        if error is not None and is_corruption(error):
            log.error("A background task failed. %s", StoreDamaged(str(error)))
        # An AgentError is an answer for whoever awaits the task, if anyone still does.
        elif error is not None and not isinstance(error, AgentError):
            log.error("A background task failed", exc_info=error)


async def in_daemon_thread(work: Callable[[], T]) -> T:
    """Like asyncio.to_thread, but an exit doesn't wait for it, as a download may stall."""
    done: Future[T] = Future()
    done.set_running_or_notify_cancel()

    def run() -> None:
        try:
            done.set_result(work())
        except Exception as error:
            done.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return await asyncio.wrap_future(done)
