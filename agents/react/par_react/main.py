"""The exports."""

import asyncio
import importlib
from collections.abc import AsyncIterator, Callable
from typing import Any

from par_react.config import Settings
from par_react.schema import Request, Result
from par_worker import Context, current_context
from par_worker.settings import parse_settings

# Check the settings at start, so that `config set` refuses a bad one and keeps the old workers.
parse_settings(Settings, current_context().settings)


async def run(request: Request, ctx: Context) -> Result:
    """Investigate or change a project, and return the answer with a diff."""
    return await _run_request(request, ctx, lambda item: None)


async def run_stream(request: Request, ctx: Context) -> AsyncIterator[dict[str, Any]]:
    """The same as `run`, with each step as it happens and the result last."""
    items: asyncio.Queue[dict[str, Any] | None] = asyncio.Queue()
    task = asyncio.create_task(_run_request(request, ctx, items.put_nowait))
    task.add_done_callback(lambda _: items.put_nowait(None))
    try:
        while item := await items.get():
            yield item
        yield {"type": "result", **task.result().model_dump()}
    finally:
        task.cancel()
        await asyncio.gather(task, return_exceptions=True)


async def _run_request(
    request: Request, ctx: Context, emit: Callable[[dict[str, Any]], None]
) -> Result:
    # Import on first use, so that a worker that is never called doesn't load numpy and Jinja2.
    await asyncio.to_thread(importlib.import_module, "par_react.runner")
    from par_react.runner import run_request

    return await run_request(request, ctx, emit)
