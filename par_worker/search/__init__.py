"""Finds text by keywords and by meaning. Every shipped agent that searches uses this."""

from par_worker.search.backlog import catch_up
from par_worker.search.chunks import MOST_LINES, Chunk, Symbol, WordIndex, chunk_file
from par_worker.search.embedder import DEFAULT_MODEL, Embedder, NameOrOff, shared_embedder
from par_worker.search.index import Embedding, Hit, Index, Subset, fuse
from par_worker.search.remote import NoEmbeddings, RemoteEmbedder
from par_worker.search.terms import words

__all__ = [
    "DEFAULT_MODEL",
    "MOST_LINES",
    "Chunk",
    "Embedder",
    "Embedding",
    "Hit",
    "Index",
    "NameOrOff",
    "NoEmbeddings",
    "RemoteEmbedder",
    "Subset",
    "Symbol",
    "WordIndex",
    "catch_up",
    "chunk_file",
    "fuse",
    "shared_embedder",
    "words",
]
