"""Answers that cover every agent, made in slices so that calls go on meanwhile."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterable
from typing import TypeVar

from fastapi import Response
from pydantic import BaseModel
from pydantic_core import to_json

T = TypeVar("T")
# A call needs several turns of the loop, and waits for one slice in each.
_SLICE = 0.0005


async def in_slices(items: Iterable[T]) -> AsyncIterator[T]:
    """Gives up the loop between items, counting the time that their user takes too.

    A thread would not do: the loop would wait 5 ms for the GIL after each system call.
    """
    pause_at = time.perf_counter() + _SLICE
    for item in items:
        yield item
        if time.perf_counter() > pause_at:
            await asyncio.sleep(0)
            pause_at = time.perf_counter() + _SLICE


async def list_of_agents(entries: Iterable[BaseModel]) -> Response:
    """`{"agents": [...]}`. Give it a generator, so that each entry is made in its slice."""
    encoded = [to_json(entry) async for entry in in_slices(entries)]
    return Response(b'{"agents":[%s]}' % b",".join(encoded), media_type="application/json")
