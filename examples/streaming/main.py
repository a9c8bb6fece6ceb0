import asyncio
from collections.abc import AsyncIterator


async def words(text: str, pause: float = 0.2) -> AsyncIterator[str]:
    """Yields each word as its own event."""
    for word in text.split():
        yield word
        await asyncio.sleep(pause)
