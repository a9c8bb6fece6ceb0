"""The map and the search for one agent in one run, kept off the event loop."""

import asyncio
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from par_react.knowledge.cache import Cache
from par_react.knowledge.outlines import outline_files
from par_react.knowledge.repo_map import render_map
from par_react.knowledge.search import SearchIndex
from par_react.project import Content
from par_worker.search import Chunk, Embedder

T = TypeVar("T")


class Knowledge:
    def __init__(self, cache: Cache, embedder: Embedder, wait_seconds: float) -> None:
        self._cache = cache
        self._embedder = embedder
        self._wait_seconds = wait_seconds
        self._index: SearchIndex | None = None
        self._embedding: asyncio.Task[None] | None = None
        # One thread, so that work on the index needs no lock, even when a run is cancelled.
        self._thread = ThreadPoolExecutor(1, "knowledge")

    def close(self) -> None:
        if self._embedding:
            self._embedding.cancel()
        if self._index:
            self._thread.submit(self._index.close)
        self._thread.shutdown(wait=False)

    async def repo_map(self, files: Mapping[str, Content], goal: str, tokens: int) -> str:
        return await self._run(lambda: render_map(outline_files(files, self._cache), goal, tokens))

    async def search(
        self, files: Mapping[str, Content], query: str, count: int
    ) -> tuple[list[Chunk], str]:
        """The best chunks, and a sentence on how they were found."""
        index = await self._run(lambda: self._updated_index(files))
        if await self._run(lambda: self._embedder.prepare(self._wait_seconds)):
            await self._run(lambda: index.plan_embedding(query))
            if not self._embedding or self._embedding.done():
                self._embedding = asyncio.create_task(self._embed_all(index))
            # A large project takes minutes; the rest is embedded while the model thinks.
            await asyncio.wait([self._embedding], timeout=self._wait_seconds)
            method = "Searched by BM25 and embeddings"
            if len(index.embedded) < len(index.chunks):
                method += f" ({len(index.embedded)} of {len(index.chunks)} chunks embedded so far)"
        else:
            method = f"Searched by BM25 alone: {self._embedder.unavailable_reason}"
        return await self._run(lambda: index.search(query, count)), f"{method}."

    def _updated_index(self, files: Mapping[str, Content]) -> SearchIndex:
        self._index = self._index or SearchIndex(self._cache, self._embedder)
        self._index.update(files)
        return self._index

    async def _embed_all(self, index: SearchIndex) -> None:
        while await self._run(index.embed_batch):
            pass

    async def _run(self, work: Callable[[], T]) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._thread, work)
