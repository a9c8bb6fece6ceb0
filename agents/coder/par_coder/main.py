"""The coder's exports."""

import asyncio
import sys
import time
from collections.abc import AsyncIterator
from functools import cache
from importlib.metadata import version
from typing import Any

from par_coder import prompt
from par_coder.attempts import Attempts, Progress
from par_coder.cache import CacheEntry
from par_coder.checks.mypy import warm_cache
from par_coder.request import Request, normalise
from par_coder.result import Result
from par_coder.settings import Settings
from par_worker import Context, current_context
from par_worker.settings import parse_settings

_SECONDS_TO_ANSWER = 0.25  # Kept back from the caller's own deadline, so the best answer arrives.

# Check the settings at start, so that `config set` refuses a bad one and keeps the old workers.
parse_settings(Settings, current_context().settings)


async def generate(request: Request, ctx: Context) -> Result:
    """Write Python files for a request, and report what ruff, black, mypy and the tests found."""
    return await _generate(request, ctx, lambda stage, message: None)


async def generate_stream(request: Request, ctx: Context) -> AsyncIterator[dict[str, Any]]:
    """As generate, with an item for each stage of the work. The last item is the result."""
    items: asyncio.Queue[dict[str, Any] | None] = asyncio.Queue()

    def report(stage: str, message: str) -> None:
        items.put_nowait({"type": "progress", "stage": stage, "message": message})

    # The work is a task of its own, so that its timeout never fires while the caller is reading.
    work = asyncio.create_task(_generate(request, ctx, report))
    work.add_done_callback(lambda _: items.put_nowait(None))
    try:
        while item := await items.get():
            yield item
        yield {"type": "result", **work.result().model_dump(mode="json")}
    finally:
        work.cancel()
        await asyncio.gather(work, return_exceptions=True)


async def _generate(request: Request, ctx: Context, report: Progress) -> Result:
    settings = parse_settings(Settings, ctx.settings)
    if request.context.uses_http:
        settings = settings.allowing_http()
    if request.allow_question is None and ctx.caller.agent:
        # An agent that was not written for questions would take one for an answer with no files.
        request = request.model_copy(update={"allow_question": False})
    task = normalise(request, settings)
    key = task.key(prompt.VERSION, ctx.model.name)
    seconds = request.timeout_ms / 1000
    if ctx.remaining is not None:
        seconds = max(0, min(seconds, ctx.remaining - _SECONDS_TO_ANSWER))

    # The rules are part of the cache key, since a result is valid only under those it passed.
    rules = [settings.model_dump(), ctx.agent.version, _checker_versions()]
    entry = CacheEntry(ctx.workspace, ctx.caller.agent, ctx.caller.principal, key, rules)
    attempts = Attempts(ctx, task, settings, key, time.monotonic() + seconds, report)
    try:
        async with asyncio.timeout(seconds) as limit, entry.locked():
            if stored := entry.read():
                return stored.model_copy(update={"cached": True, "usage": ctx.model.usage})
            if ctx.model.configured:
                warm_cache(ctx.workspace)  # While the model writes.
            result = await attempts.run()
            if result.stop_reason == "passed":
                entry.write(result, keep=settings.cache_entries)
            return result
    except TimeoutError:
        if not limit.expired():
            raise
        return attempts.out_of_time(seconds)


@cache
def _checker_versions() -> list[str]:
    return [sys.version, *map(version, ("ruff", "black", "mypy"))]
