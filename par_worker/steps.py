"""Steps for code that serves both durable runs and plain calls, as with `durable: runs`."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar, overload

from par_worker import Context

T = TypeVar("T")


@overload
async def in_step(
    ctx: Context, name: str, function: Callable[..., Awaitable[T]], /, *args: Any
) -> T: ...
@overload
async def in_step(ctx: Context, name: str, function: Callable[..., T], /, *args: Any) -> T: ...
async def in_step(ctx: Context, name: str, function: Callable[..., Any], /, *args: Any) -> Any:
    """`ctx.run.step` in a durable run. Elsewhere it calls the function, a sync one in a thread."""
    if ctx.run and ctx.steps:
        return await ctx.run.step(name, function, *args)
    if inspect.iscoroutinefunction(function):
        return await function(*args)
    result = await asyncio.to_thread(function, *args)
    return await result if inspect.isawaitable(result) else result
