"""Helps make the answers that cover every agent without holding up calls."""

import asyncio
import gc
import time
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from fastapi import Response
from pydantic_core import to_json

T = TypeVar("T")
# A call needs several turns of the loop, and waits for one slice in each.
_SLICE = 0.0005
_USUAL_GC_THRESHOLD = gc.get_threshold()[0]
_RAISED_GC_THRESHOLD = 50_000
_holders = 0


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


async def list_of_agents(entries: Iterable[object]) -> Response:
    """`{"agents": [...]}`. Give it a generator, so that each entry is made in its slice."""
    encoded = [to_json(entry) async for entry in in_slices(entries)]
    return Response(b'{"agents":[%s]}' % b",".join(encoded), media_type="application/json")


@contextmanager
def many_short_lived_objects() -> Iterator[None]:
    """Collect garbage less often meanwhile. A full collection takes 150 ms with 2,000 agents."""
    global _holders
    _holders += 1
    gc.set_threshold(_RAISED_GC_THRESHOLD)
    try:
        yield
    finally:
        _holders -= 1
        if not _holders:
            gc.set_threshold(_USUAL_GC_THRESHOLD)
