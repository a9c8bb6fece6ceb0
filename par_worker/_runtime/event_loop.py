"""A worker's event loop. It pauses while the agent's modules are imported.

At the top of a module, code written for plain Python calls `asyncio.run`, which needs that no loop
is running. Code written for uvicorn calls `asyncio.create_task`, which needs one. Both work here.
"""

import asyncio
import contextlib
import contextvars
import threading
from collections.abc import Callable, Coroutine, Iterator
from importlib.machinery import PathFinder
from typing import Any, TypeVar

import uvloop

T = TypeVar("T")
_LOOP_PATCHERS = ("nest_asyncio", "nest_asyncio2")


class WorkerLoop(asyncio.AbstractEventLoop):
    def run(self, main: Coroutine[Any, Any, T]) -> T:
        """Unlike `asyncio.run`, it doesn't end by waiting for tasks and threads, which may hang."""
        asyncio.set_event_loop(self)
        self._pause: asyncio.Future[tuple[Callable[[], None], asyncio.Future[None]]]
        self._pause = self.create_future()
        context = contextvars.copy_context()  # So that calls see what an import sets in it.
        task = self.create_task(main, context=context)
        either: list[asyncio.Future[Any]] = [task, self._pause]
        self.run_until_complete(asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED))
        if self._pause.done():
            work, done = self._pause.result()
            try:
                with _as_if_running(self):
                    context.run(work)
                done.set_result(None)
            except BaseException as error:
                done.set_exception(error)
            asyncio.set_event_loop(self)  # `asyncio.run` leaves none set.
        return self.run_until_complete(task)

    async def while_paused(self, work: Callable[[], None]) -> None:
        """Call `work` in the main thread, with the loop stopped. A worker does this once."""
        done = self.create_future()
        self._pause.set_result((work, done))
        await done

    def close(self) -> None:
        """Does nothing: scripts close the loop that `asyncio.get_event_loop()` gave them."""


class _FastLoop(uvloop.Loop, WorkerLoop):  # type: ignore[misc]
    close = WorkerLoop.close


class _PatchableLoop(asyncio.SelectorEventLoop, WorkerLoop):
    close = WorkerLoop.close


def new_loop(import_path: list[str]) -> WorkerLoop:
    """uvloop's, unless the agent could import nest_asyncio, which can patch only asyncio's own."""
    return _PatchableLoop() if may_be_patched(import_path) else _FastLoop()


def may_be_patched(import_path: list[str]) -> bool:
    return any(PathFinder.find_spec(name, import_path) for name in _LOOP_PATCHERS)


@contextlib.contextmanager
def _as_if_running(loop: asyncio.AbstractEventLoop) -> Iterator[None]:
    """Make `asyncio.get_running_loop` and `create_task` fall back on the paused loop."""
    running_loop, original_create_task = asyncio.get_running_loop, asyncio.create_task
    thread: threading.Thread | None = threading.current_thread()

    def get_running_loop() -> asyncio.AbstractEventLoop:
        try:
            return running_loop()
        except RuntimeError:
            if threading.current_thread() is thread:
                return loop
            raise

    def create_task(coro: Any, **options: Any) -> asyncio.Task[Any]:
        return get_running_loop().create_task(coro, **options)

    asyncio.get_running_loop, asyncio.create_task = get_running_loop, create_task
    try:
        yield
    finally:
        thread = None  # A module may have kept the stand-ins, by `from asyncio import`.
        if asyncio.get_running_loop is get_running_loop:  # Or a tracer has wrapped it meanwhile.
            asyncio.get_running_loop = running_loop
        if asyncio.create_task is create_task:
            asyncio.create_task = original_create_task
