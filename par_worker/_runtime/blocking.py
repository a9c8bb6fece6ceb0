"""Lets code in a thread use async methods that run on an event loop."""

import asyncio
import contextlib
import contextvars
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator
from concurrent.futures import CancelledError, Future
from inspect import isasyncgen, isawaitable
from queue import SimpleQueue
from typing import Any

_ASYNC_PARTS = ("model", "tools", "run")
_END = object()
# The name of the coroutine that a blocked thread waits for.
BLOCKING_CALL = "blocking_call"
_JOBS: contextvars.ContextVar[SimpleQueue[Callable[[], None] | None]] = contextvars.ContextVar(
    "jobs"
)


class Blocking:
    """Mirrors an object: its coroutines block, and its async generators become iterators."""

    def __init__(
        self,
        target: Any,
        loop: asyncio.AbstractEventLoop,
        pending: set[Future[Any]] | None = None,
        cancellation: type[BaseException] = CancelledError,
    ) -> None:
        self._cancellation = cancellation
        self._target = target
        self._loop = loop
        self._pending = set() if pending is None else pending

    def __getattr__(self, name: str) -> Any:
        attribute = getattr(self._target, name)
        if name in _ASYNC_PARTS and attribute is not None:
            return Blocking(attribute, self._loop, self._pending, self._cancellation)
        if not callable(attribute):
            return attribute

        def method(*args: Any, **kwargs: Any) -> Any:
            if _is_current(self._loop):
                raise RuntimeError(f"sync.{name} would block the event loop. Use await instead.")
            result = attribute(*args, **kwargs)
            if isasyncgen(result):
                return self._iterate(result)
            return self.wait(result) if isawaitable(result) else result

        return method

    def cancel_pending(self) -> None:
        for future in list(self._pending):
            future.cancel()

    def wait(self, awaitable: Awaitable[Any]) -> Any:
        """Block until it is done, and meanwhile run what it gives to `in_blocked_thread`."""
        jobs: SimpleQueue[Callable[[], None] | None] = SimpleQueue()

        async def blocking_call() -> Any:
            _JOBS.set(jobs)
            return await awaitable

        future = asyncio.run_coroutine_threadsafe(blocking_call(), self._loop)
        future.add_done_callback(lambda _: jobs.put(None))
        self._pending.add(future)
        try:
            while job := jobs.get():
                job()
            return future.result()
        except CancelledError:
            raise self._cancellation() from None
        finally:
            self._pending.discard(future)

    def _iterate(self, items: AsyncGenerator[Any, Any]) -> Iterator[Any]:
        try:
            while (item := self.wait(anext(items, _END))) is not _END:
                yield item
        finally:
            # No waiting: the garbage collector may run this on the loop's own thread.
            with contextlib.suppress(RuntimeError):
                self._loop.call_soon_threadsafe(lambda: asyncio.ensure_future(items.aclose()))


def _is_current(loop: asyncio.AbstractEventLoop) -> bool:
    try:
        return asyncio.get_running_loop() is loop
    except RuntimeError:
        return False


def in_blocked_thread(function: Callable[[], Any]) -> Awaitable[Any] | None:
    """Run it in the thread blocked on this task, if any, as objects can be tied to it."""
    if (jobs := _JOBS.get(None)) is None:
        return None
    outcome: Future[Any] = Future()
    context = contextvars.copy_context()

    def job() -> None:
        if outcome.set_running_or_notify_cancel():
            try:
                outcome.set_result(context.run(function))
            except StopIteration as error:  # A future can't carry it.
                outcome.set_exception(RuntimeError(f"the step raised {error!r}"))
            except BaseException as error:
                outcome.set_exception(error)

    jobs.put(job)
    return asyncio.wrap_future(outcome)
