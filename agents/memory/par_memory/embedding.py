"""Gives vectors to memories that lack one: new ones, and all of them after a change of model."""

import asyncio
import logging
from pathlib import Path

from par_memory.store import Store
from par_worker.search import Embedder

EMBEDDED_CHARACTERS = 2000  # The model reads no more than about this.
_BATCH = 16
_PATIENCE_SECONDS = 2

logger = logging.getLogger(__name__)
_running: dict[Path, asyncio.Task[None]] = {}


async def catch_up(store: Store, embedder: Embedder) -> None:
    """Waits for a few memories to be embedded. A large backlog goes on in the background."""
    # A task that began earlier may end without having seen the newest memory.
    if earlier := _running.get(store.path):
        await asyncio.wait([earlier], timeout=_PATIENCE_SECONDS)
        if not earlier.done():
            return
    if store.path not in _running:
        _running[store.path] = asyncio.create_task(_embed_all(store, embedder))
    await asyncio.wait([_running[store.path]], timeout=_PATIENCE_SECONDS)


async def _embed_all(store: Store, embedder: Embedder) -> None:
    try:
        while await asyncio.to_thread(_embed_some, store, embedder):
            pass
    except Exception:  # Nobody awaits this task. The next call tries again.
        logger.exception("Memories could not be embedded")
    finally:
        del _running[store.path]


def _embed_some(store: Store, embedder: Embedder) -> int:
    if texts := store.unembedded(embedder.name, _BATCH):
        vectors = embedder.embed([text[:EMBEDDED_CHARACTERS] for text in texts.values()])
        store.set_vectors(embedder.name, dict(zip(texts, vectors, strict=True)))
    return len(texts)
