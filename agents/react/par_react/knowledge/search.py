"""Keeps a run's files in an index, and embeds their chunks a few at a time."""

import itertools
from collections.abc import Mapping

from par_react.knowledge.cache import Cache, content_key
from par_react.knowledge.outlines import LARGEST_FILE, outline_files
from par_react.project import Content
from par_worker.search import Chunk, Embedder, Embedding, WordIndex, chunk_file, words

CANDIDATES = 50
EMBEDDED_CHARACTERS = 700
BATCH = 8


class SearchIndex:
    """Holds one run's files. All calls must come from one thread."""

    def __init__(self, cache: Cache, embedder: Embedder) -> None:
        self.chunks: dict[int, Chunk] = {}
        self.embedded: set[int] = set()
        self._cache = cache
        self._embedder = embedder
        self._indexed: dict[str, tuple[str, list[int]]] = {}
        self._ids = itertools.count()
        self._unembedded: dict[int, None] = {}  # an ordered set
        self._looked_up: set[int] = set()
        self._index = WordIndex()

    def close(self) -> None:
        self._index.close()

    def update(self, files: Mapping[str, Content]) -> int:
        """Bring the index up to date, and return the number of files that needed it."""
        texts = {
            path: text
            for path, text in files.items()
            if isinstance(text, str) and len(text) <= LARGEST_FILE
        }
        for path in [path for path, (text, _) in self._indexed.items() if texts.get(path) != text]:
            for id_ in self._indexed.pop(path)[1]:
                self._index.remove(id_)
                del self.chunks[id_]
                self.embedded.discard(id_)
                self._unembedded.pop(id_, None)
        changed = {path: text for path, text in texts.items() if path not in self._indexed}
        for path, outline in outline_files(changed, self._cache).items():
            added = {
                next(self._ids): chunk for chunk in chunk_file(path, changed[path], outline.symbols)
            }
            self._index.add(added)
            self.chunks |= added
            self._unembedded |= dict.fromkeys(added)
            self._indexed[path] = (changed[path], list(added))
        return len(changed)

    def plan_embedding(self, query: str) -> None:
        """Loads cached vectors, and queues the other chunks with the likeliest matches first."""
        keys = {id_: self._key(id_) for id_ in self._unembedded if id_ not in self._looked_up}
        self._looked_up.update(keys)
        cached = self._cache.get(keys.values())
        self._set_vectors({id_: cached[key] for id_, key in keys.items() if key in cached})
        order = [*self.by_words(query, CANDIDATES * 4), *self._unembedded]
        self._unembedded = {id_: None for id_ in order if id_ not in self.embedded}

    def embed_batch(self) -> int:
        """Embed a few more chunks, and return how many. Zero means that all are done."""
        ids = list(itertools.islice(self._unembedded, BATCH))
        if ids:
            vectors = self._embedder.embed([_embeddable(self.chunks[id_]) for id_ in ids])
            self._cache.put(dict(zip(map(self._key, ids), vectors, strict=True)))
            self._set_vectors(dict(zip(ids, vectors, strict=True)))
            for id_ in ids:
                del self._unembedded[id_]
        return len(ids)

    def by_words(self, query: str, count: int = CANDIDATES) -> list[int]:
        return self._index.search(query, count)

    def search(self, query: str, count: int, *, by_words: bool = True) -> list[Chunk]:
        embedding = None
        if self.embedded:
            embedding = Embedding(self._embedder.name, self._embedder.embed([query])[0])
        hits = self._index.rank(query if by_words else "", count, embedding)
        return [self.chunks[hit.id] for hit in hits]

    def _set_vectors(self, vectors: Mapping[int, bytes]) -> None:
        self._index.set_vectors(self._embedder.name, vectors)
        self.embedded.update(vectors)

    def _key(self, id_: int) -> bytes:
        return content_key(f"vector {self._embedder.source}", _embeddable(self.chunks[id_]))


def _embeddable(chunk: Chunk) -> str:
    title = " ".join(words(f"{chunk.path.rpartition('.')[0]} {chunk.name}"))
    return f"{title}: {' '.join(chunk.text.split())}"[:EMBEDDED_CHARACTERS]
