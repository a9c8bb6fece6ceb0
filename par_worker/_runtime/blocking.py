"""Lets code in a thread use async methods that run on an event loop."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, Awaitable, Iterator
from concurrent.futures import Future
from inspect import isasyncgen, isawaitable
from typing import Any

_ASYNC_PARTS = ("model", "tools", "run")
_END = object()


class Blocking:
    """Mirrors an object: its coroutines block, and its async generators become iterators."""

    def __init__(
        self, target: Any, loop: asyncio.AbstractEventLoop, pending: set[Future[Any]] | None = None
    ) -> None:
        self._target = target
        self._loop = loop
        self._pending = set() if pending is None else pending

    def __getattr__(self, name: str) -> Any:
        attribute = getattr(self._target, name)
        if name in _ASYNC_PARTS and attribute is not None:
            return Blocking(attribute, self._loop, self._pending)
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
        async def result() -> Any:
            return await awaitable

        future = asyncio.run_coroutine_threadsafe(result(), self._loop)
        self._pending.add(future)
        try:
            return future.result()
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
