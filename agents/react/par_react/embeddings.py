"""Offers the embedding model to other agents, so that PAR installs and loads it only once."""

import asyncio
from array import array
from typing import Annotated

from pydantic import BaseModel, Field

from par_react.config import Settings
from par_worker import AgentError, Context
from par_worker.search import shared_embedder
from par_worker.settings import parse_settings

_BATCH = 8  # The model's memory grows with the size of a batch.


class Texts(BaseModel):
    texts: list[Annotated[str, Field(max_length=10_000)]] = Field(max_length=256)


class Embeddings(BaseModel):
    model: str
    vectors: list[list[float]]


async def embed(request: Texts, ctx: Context) -> Embeddings:
    """Give one unit vector for each text. The first call starts the model's download."""
    settings = parse_settings(Settings, ctx.settings)
    embedder = shared_embedder(settings.embedding_model, ctx.workspace)
    if not await asyncio.to_thread(embedder.prepare, settings.embedding_wait):
        raise AgentError("embeddings_unavailable", embedder.unavailable_reason, status=503)
    packed: list[bytes] = []
    for start in range(0, len(request.texts), _BATCH):
        packed += await asyncio.to_thread(embedder.embed, request.texts[start : start + _BATCH])
    return Embeddings(model=embedder.source, vectors=[array("f", it).tolist() for it in packed])
