"""Lets chat recall by meaning, with embeddings from another agent."""

import asyncio
from functools import partial

from par_chat.memory import Memory
from par_worker.search import Embedding, NoEmbeddings, RemoteEmbedder, catch_up

_BATCH = 16
_EMBEDDED_CHARACTERS = 1000


async def embed_message(
    message: str, memory: Memory, embedder: RemoteEmbedder, seconds: float
) -> Embedding | None:
    """Also embeds the stored exchanges that need it. None if the embedder can't be had."""
    try:
        async with embedder.within(seconds):
            (embedding,) = await embedder.embed([message[:_EMBEDDED_CHARACTERS]])
    except NoEmbeddings:
        return None
    await catch_up(
        memory.path, partial(_embed_some, memory, embedder, embedding.model), seconds / 2
    )
    return embedding


async def _embed_some(memory: Memory, embedder: RemoteEmbedder, model: str) -> int:
    texts = await asyncio.to_thread(memory.unembedded, model, _BATCH)
    if not texts:
        return 0
    found = await embedder.embed(list(texts.values()))
    if found[0].model != model:
        return 0
    vectors = {id_: each.vector for id_, each in zip(texts, found, strict=True)}
    await asyncio.to_thread(memory.set_vectors, model, texts, vectors)
    return len(texts)
