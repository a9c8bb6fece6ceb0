"""Gets embeddings from another agent's export `embed`, for an agent with no model of its own."""

import asyncio
import time
from array import array
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from pathlib import Path

from pydantic import BaseModel, ValidationError

from par_worker.context import Context
from par_worker.errors import CallError
from par_worker.search.index import Embedding

_PAUSE_SECONDS = 30
# When to ask an agent again that took too long, by the asking agent's workspace.
_paused_until: dict[tuple[Path, str], float] = {}


class NoEmbeddings(Exception):
    """Its message says why."""


class _Reply(BaseModel):
    model: str
    vectors: list[list[float]]


class RemoteEmbedder:
    """`agent` is one that is listed under `calls`, or "off"."""

    def __init__(self, ctx: Context, agent: str) -> None:
        self.agent = agent
        self._ctx = ctx

    async def embed(self, texts: Sequence[str]) -> list[Embedding]:
        """One for each text. Raises NoEmbeddings."""
        if self.agent == "off":
            raise NoEmbeddings("settings.embedder is off")
        try:
            found = await self._ctx.call(self.agent, "embed", {"texts": texts})
            reply = _Reply.model_validate(found)
            if len(reply.vectors) == len(texts) and all(reply.vectors):
                return [Embedding(reply.model, array("f", it).tobytes()) for it in reply.vectors]
        except CallError as error:
            raise NoEmbeddings(f"{self.agent}: {error.message.rstrip('.')}") from None
        except ValidationError:
            pass
        raise NoEmbeddings(f"{self.agent} did not give `model`, and `vectors` for each text")

    @asynccontextmanager
    async def within(self, seconds: float) -> AsyncIterator[None]:
        """Raises NoEmbeddings if the block takes longer.

        It then does so at once for a while, so that not every message waits for a slow agent.
        """
        key = (self._ctx.workspace, self.agent)
        too_slow = NoEmbeddings(f"{self.agent} took longer than settings.embedding_wait")
        if time.monotonic() < _paused_until.get(key, 0):
            raise too_slow
        try:
            async with asyncio.timeout(seconds):
                yield
        except TimeoutError:
            _paused_until[key] = time.monotonic() + _PAUSE_SECONDS
            raise too_slow from None
