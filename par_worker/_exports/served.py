"""Runs an export: one path for validation, deadlines and errors, whatever protocol called."""

import asyncio
import contextvars
import inspect
import logging
import time
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator
from functools import partial
from typing import Any, NoReturn, TypeVar

from apkg_tools.manifest import Export
from par_wire.alarms import TimeLimit
from par_wire.errors import AgentError, CallError, streaming_export, timed_out
from par_worker._exports.hints import add_hint
from par_worker._exports.signature import Signature
from par_worker.context import CURRENT, Context

T = TypeVar("T")
Body = bytes | str
_END = object()
log = logging.getLogger("par")


class ServedExport(ABC):
    streaming = False
    # Whether only its reply shows if it streams. Call it by `stream`, to get items as they come.
    may_stream = False

    def __init__(self, declared: Export) -> None:
        self.declared = declared

    @abstractmethod
    async def call(self, body: Body, ctx: Context) -> bytes:
        """The result as JSON. Every failure is an AgentError."""

    async def stream(self, body: Body, ctx: Context) -> AsyncGenerator[bytes, None]:
        """Yields the one result; or b"" once a stream has begun, and then each item."""
        yield await self.call(body, ctx)

    def describe(self) -> dict[str, Any]:
        return {
            "name": self.declared.name,
            "description": self.declared.description,
            "internal": self.declared.internal,
            "streaming": self.streaming,
            "input_schema": {},
            "output_schema": {},
        }

    async def _guarded(self, work: Callable[[], Awaitable[T]], ctx: Context) -> T:
        """Await one step of the handler within its time, and translate whatever it raises."""
        seconds = _time_for_step(ctx)
        limit = _start_limit(ctx, seconds)
        token = CURRENT.set(ctx)
        try:
            return await work()
        except BaseException as error:
            self._fail(error, ctx, limit, seconds)
        finally:
            limit.end()
            CURRENT.reset(token)

    def _fail(
        self, error: BaseException, ctx: Context, limit: TimeLimit, seconds: float
    ) -> NoReturn:
        """Raise what the caller should get for a step that raised this."""
        limit.end()
        if isinstance(error, GeneratorExit) or _is_our_cancellation(error):
            ctx.cancel()
            raise error
        if limit.expired():
            ctx.cancel()
            raise timed_out(seconds) from None
        raise ctx.runtime.redactor.error(self._translate(error, ctx)) from error

    def _translate(self, error: BaseException, ctx: Context) -> AgentError:
        if isinstance(error, AgentError):
            return error
        if isinstance(error, CallError):
            return error.uncaught()
        name, hint = self.declared.name, add_hint(error)
        log.error("The export %s failed (request %s)", name, ctx.request_id, exc_info=error)
        message = f"{type(error).__name__}: {error}"[:2000]
        return AgentError("handler_error", f"{message}\n{hint}" if hint else message, 500)


def _time_for_step(ctx: Context) -> float:
    seconds = ctx.runtime.manifest.timeout
    return seconds if ctx.deadline is None else min(seconds, ctx.deadline - time.monotonic())


def _start_limit(ctx: Context, seconds: float) -> TimeLimit:
    loop = asyncio.get_running_loop()  # A test may await a TestAgent from another loop.
    spare = ctx.runtime.spare_alarms if loop is ctx.runtime.loop else []
    limit = ctx.timer = TimeLimit(loop, spare, seconds)
    return limit


def _is_our_cancellation(error: BaseException) -> bool:
    """Whether this task was cancelled, and not just one that the handler awaited."""
    task = asyncio.current_task()
    return isinstance(error, asyncio.CancelledError) and bool(task and task.cancelling())


class FunctionExport(ServedExport):
    def __init__(self, declared: Export, function: Callable[..., Any]) -> None:
        super().__init__(declared)
        self._function = function
        inner = inspect.unwrap(function)
        self._is_async = inspect.iscoroutinefunction(function)
        self.streaming = inspect.isasyncgenfunction(inner) or inspect.isgeneratorfunction(inner)
        self._signature = Signature(
            function, whole_body=declared.whole_body, streaming=self.streaming
        )

    def describe(self) -> dict[str, Any]:
        description = self.declared.description or inspect.getdoc(self._function) or ""
        return super().describe() | {"description": description} | self._signature.schemas()

    async def call(self, body: Body, ctx: Context) -> bytes:
        if self.streaming:
            raise streaming_export(self.declared.name)
        own_deadline = time.monotonic() + ctx.runtime.manifest.timeout
        if ctx.deadline is None or own_deadline < ctx.deadline:
            ctx.deadline = own_deadline
        return await self._guarded(partial(self._result, body, ctx), ctx)

    async def _result(self, body: Body, ctx: Context) -> bytes:
        arguments = self._signature.arguments(body, ctx)
        if self._is_async:
            result = await self._function(**arguments)
        else:
            result = await ctx.runtime.in_thread(partial(self._function, **arguments))
            if inspect.isawaitable(result):  # An async function behind a sync decorator.
                result = await result
        return self._signature.encode(result)

    async def stream(self, body: Body, ctx: Context) -> AsyncGenerator[bytes, None]:
        if not self.streaming:
            yield await self.call(body, ctx)
            return
        items = await self._guarded(partial(self._begin, body, ctx), ctx)
        encode, limit = self._signature.encode, None
        try:
            yield b""
            # Each turn does what `_guarded` does, but all of them share one limit and one frame.
            while True:
                seconds = _time_for_step(ctx)
                if limit is None or not limit.restart(seconds):
                    if limit is not None:
                        limit.end()
                    limit = _start_limit(ctx, seconds)
                token = None if CURRENT.get(None) is ctx else CURRENT.set(ctx)
                try:
                    item = encode(await anext(items))
                except StopAsyncIteration:
                    return
                except BaseException as error:
                    self._fail(error, ctx, limit, seconds)
                finally:
                    limit.pause()
                    if token is not None:
                        CURRENT.reset(token)
                yield item
        except GeneratorExit:
            ctx.cancel()
            raise
        finally:
            if limit is not None:
                limit.end()
            await items.aclose()

    async def _begin(self, body: Body, ctx: Context) -> AsyncGenerator[Any, Any]:
        items = self._function(**self._signature.arguments(body, ctx))
        return items if inspect.isasyncgen(items) else through_threads(items, ctx)


async def through_threads(items: Iterator[Any], ctx: Context) -> AsyncGenerator[Any, None]:
    """Iterate over a sync iterator, with each step in a handler thread."""
    # Python closes `items` when the last step lets go of it; closing it in mid-step would raise.
    # All steps share one context, so that an open `ctx.state.edit()` is still the generator's own.
    step = partial(contextvars.copy_context().run, next, items, _END)
    while (item := await ctx.runtime.in_thread(step)) is not _END:
        yield item
