"""The agent that every scale benchmark deploys, as its main.py."""

import asyncio
from collections.abc import AsyncIterator
from typing import Any

from pydantic import BaseModel

from par_worker import Context

_gate = asyncio.Event()


class Message(BaseModel):
    text: str
    count: int = 1


async def echo(message: Message) -> Message:
    """Returns its input, validated."""
    return message


class Anything(BaseModel):
    """Has no fields, so that the worker makes no objects of a large input."""


async def ignore(input: Anything) -> str:
    """Takes any object."""
    return "ignored"


async def relay(agent: str, text: str, ctx: Context) -> Any:
    """Has another agent echo."""
    return await ctx.call(agent, "echo", {"text": text})


async def ticks(label: str, items: int, pause: float) -> AsyncIterator[str]:
    """Streams slowly, and writes to the log."""
    print(f"Streaming {items} items for {label}")
    for number in range(items):
        await asyncio.sleep(pause)
        yield f"{label}:{number}"


async def stepwise(label: str, ctx: Context) -> list[str]:
    """Two stored steps, with a wait between them that ends the attempt."""
    assert ctx.run
    first = await ctx.run.step("first", lambda: f"{label}:0")
    await ctx.run.sleep("pause", 0.05)
    return [first, await ctx.run.step("second", lambda: f"{label}:1")]


async def held(label: str, items: int) -> AsyncIterator[str]:
    """Streams half of its items, and the rest after `release`."""
    gate = _gate
    for number in range(items):
        if number == items // 2:
            await gate.wait()
        yield f"{label}:{number}"


async def release() -> None:
    """Lets the streams that are held go on."""
    global _gate
    _gate.set()
    _gate = asyncio.Event()
