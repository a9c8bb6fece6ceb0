"""The handlers that every side serves."""

import asyncio
import json
from collections.abc import AsyncIterator

from pydantic import BaseModel


class Message(BaseModel):
    text: str
    count: int


async def echo(message: Message) -> Message:
    return message


async def tokens(message: Message) -> AsyncIterator[str]:
    for number in range(message.count):
        yield f"{message.text}{number}"
        # As with a model's tokens, the event loop runs between any two.
        await asyncio.sleep(0)


async def token_events(message: Message) -> AsyncIterator[str]:
    """The tokens as server-sent events, for the peers. PAR frames them itself."""
    async for token in tokens(message):
        yield f"data: {json.dumps(token)}\n\n"
