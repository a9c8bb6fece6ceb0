"""Embeds stored texts that lack a vector: new ones, and all of them after a change of model."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from pathlib import Path

logger = logging.getLogger(__name__)
_running: dict[Path, asyncio.Task[None]] = {}


async def catch_up(store: Path, embed_some: Callable[[], Awaitable[int]], seconds: float) -> None:
    """Repeats `embed_some` until it gives 0, in one task for each store.

    After `seconds` this returns, and the task goes on in the background.
    """
    deadline = asyncio.get_running_loop().time() + seconds
    # A task that began earlier may end without having seen the newest text.
    if earlier := _running.get(store):
        await asyncio.wait([earlier], timeout=seconds)
    if store not in _running:
        _running[store] = asyncio.create_task(_repeat(store, embed_some))
    await asyncio.wait([_running[store]], timeout=deadline - asyncio.get_running_loop().time())


async def _repeat(store: Path, embed_some: Callable[[], Awaitable[int]]) -> None:
    try:
        while await embed_some():
            pass
    except Exception as error:  # Nobody awaits this task. The next call starts another.
        logger.warning("Some stored texts are not embedded yet: %r", error)
    finally:
        del _running[store]
