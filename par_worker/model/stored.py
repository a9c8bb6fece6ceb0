"""A request to a model as one step of a durable run."""

from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from dataclasses import asdict
from typing import Any

from par_worker._durable.steps import Steps
from par_worker.model.types import Chunk, Reply, Request, ToolCall, Usage

Send = Callable[[Request], AsyncGenerator[Chunk, None]]


async def as_step(steps: Steps, request: Request, send: Send) -> AsyncGenerator[Chunk, None]:
    """The prompt is not stored: only a digest, which shows whether a replay sends the same."""
    # Only what was given, so that an option of a later PAR changes no stored digest.
    given = {name: value for name, value in vars(request).items() if value not in (None, {}, False)}
    step = steps.begin("model", given, shown={"messages": len(request.messages)})

    async def items() -> AsyncGenerator[Any, None]:
        async with aclosing(send(request)) as chunks:
            async for chunk in chunks:
                yield asdict(chunk.reply) if chunk.reply else chunk.text

    async def whole() -> Any:
        return [item async for item in items()][-1]

    if not request.stream:
        yield _chunk(await steps.take(step, whole))
        return
    async with aclosing(steps.stream(step, items)) as stored:
        async for item in stored:
            yield _chunk(item)


def _chunk(item: Any) -> Chunk:
    if isinstance(item, str):
        return Chunk(item)
    calls = [ToolCall(**call) for call in item["tool_calls"]]
    return Chunk(reply=Reply(**item | {"tool_calls": calls, "usage": Usage(**item["usage"])}))
