"""A stream as one step. Its items reach the handler as they come, and are stored together."""

import asyncio
import json
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from typing import TYPE_CHECKING, Any

from par_wire.errors import AgentError
from par_wire.messages import LARGEST_VALUE
from par_worker._durable.step import Step

if TYPE_CHECKING:
    from par_worker._durable.steps import Steps


async def stream_step(
    steps: "Steps", step: Step, source: Callable[[], AsyncGenerator[Any, None]]
) -> AsyncGenerator[Any, None]:
    """`source` gives JSON data. It is read ahead, so that the handler can take steps meanwhile."""
    news, reader = asyncio.Event(), None

    async def read() -> None:
        size = 0
        async with aclosing(source()) as items:
            async for item in items:
                if (size := size + len(json.dumps(item)) + 2) > LARGEST_VALUE // 2:
                    message = (
                        f"The stream {step.name!r} is over {LARGEST_VALUE // 2:,} bytes, the limit "
                        "for one step. Read it inside `ctx.run.step`, and return what you need."
                    )
                    raise AgentError("too_large", message, 413)
                step.items.append(item)
                news.set()

    async def work() -> dict[str, Any]:
        nonlocal reader
        reader = asyncio.create_task(read())
        try:
            await asyncio.wait([reader])
        finally:
            reader.cancel()
        if not reader.cancelled():
            reader.result()
        return {"items": step.items, "whole": not reader.cancelled()}

    # Not by `create_task`, which would make it a branch of its own.
    taking = asyncio.Task(steps.take(step, work))
    taking.add_done_callback(lambda _: news.set())
    if step.branch:
        step.branch.streams.add(taking)
        taking.add_done_callback(step.branch.streams.discard)
    given = 0
    try:
        while True:
            if (done := taking.done()) and not taking.exception():
                step.items = taking.result()["items"]
            while given < len(step.items):
                given += 1
                yield json.loads(json.dumps(step.items[given - 1]))  # The handler may change it.
            if done:
                break
            if not taking.done():
                news.clear()
                await news.wait()
    except GeneratorExit:  # The handler has read enough, and a replay gives it the same items.
        if reader is not None:
            reader.cancel()
        await asyncio.gather(taking, return_exceptions=True)
        raise
    finally:
        taking.cancel()
        step.items = []
    if not taking.result()["whole"]:
        message = f"The replay reads more of the stream {step.name!r} than the handler did before."
        steps.abort(AgentError("replay_diverged", f"{message} Start a new run.", 409))
        raise asyncio.CancelledError
