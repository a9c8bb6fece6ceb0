"""Memory's exports."""

import asyncio
import hashlib
import json
import uuid
from array import array
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

from par_memory.store import Memory, Metadata, Store
from par_worker import AgentError, Context, current_context
from par_worker.search import Embedder, Embedding, NameOrOff, catch_up, shared_embedder
from par_worker.settings import parse_settings, split_commas

_EMBEDDED_CHARACTERS = 2000  # The model reads no more than about this.
_BATCH = 16


class Settings(BaseModel):
    """Memory's options. Their defaults are in agent.yaml."""

    model_config = ConfigDict(extra="forbid")

    embedding_model: NameOrOff
    embedding_wait: float = Field(ge=0)
    shared_with: Annotated[list[str], BeforeValidator(split_commas)]


# Check the settings at start, so that `config set` refuses a bad one and keeps the old workers.
parse_settings(Settings, current_context().settings)


def _check_size(metadata: Metadata | None) -> Metadata | None:
    if metadata and (len(metadata) > 64 or len(json.dumps(metadata, ensure_ascii=False)) > 16_000):
        raise ValueError("it may have at most 64 keys, and 16,000 characters as JSON")
    return metadata


Text = Annotated[str, Field(pattern=r"\S", max_length=100_000)]
SmallMetadata = Annotated[Metadata | None, AfterValidator(_check_size)]
Method = Literal["embeddings", "keywords"]


class Remembered(BaseModel):
    id: str


class Recalled(BaseModel):
    memories: list[Memory]
    method: Method


class Status(BaseModel):
    method: Method
    reason: str | None = Field(description="Why there are no embeddings.")
    model: str
    memories: int
    unembedded: int = Field(description="How many can be found only by keywords for now.")


class Embeddings(BaseModel):
    model: str
    vectors: list[list[float]]


async def remember(ctx: Context, text: Text, metadata: SmallMetadata = None) -> Remembered:
    """Store a text, to be found later by `recall`."""
    # A durable run that tries this call again gets the same id, and so stores the text once.
    id_ = _digest(ctx.idempotency_key or uuid.uuid4().hex)[:24]
    store = _store(ctx)
    await asyncio.to_thread(store.add, {id_: (text, metadata or {})})
    embedder, is_ready = await _embedder(ctx)
    if is_ready:
        await _catch_up(store, embedder)
    return Remembered(id=id_)


async def recall(
    ctx: Context,
    query: Text,
    top_k: Annotated[int, Field(ge=1, le=100)] = 5,
    metadata: SmallMetadata = None,
) -> Recalled:
    """Find the stored texts that are closest to a query, among those that have this metadata."""
    store, embedding = _store(ctx), None
    embedder, is_ready = await _embedder(ctx)
    if is_ready:
        await _catch_up(store, embedder)
        (vector,) = await asyncio.to_thread(embedder.embed, [query[:_EMBEDDED_CHARACTERS]])
        embedding = Embedding(embedder.name, vector)
    memories = await asyncio.to_thread(store.search, query, top_k, embedding, metadata or {})
    return Recalled(memories=memories, method="embeddings" if is_ready else "keywords")


def forget(ctx: Context, id: str | None = None, metadata: SmallMetadata = None) -> dict[str, int]:
    """Erase the memory with this id for good, or all that have this metadata."""
    if (id is None) == (not metadata):
        message = "Give either `id`, or `metadata` with at least one key."
        raise AgentError("invalid_input", message, status=422)
    return {"forgotten": _store(ctx).erase(id, metadata or {})}


async def status(ctx: Context) -> Status:
    """Say how memories are searched, and how many the caller has."""
    store = _store(ctx)
    embedder, is_ready = await _embedder(ctx)
    if is_ready:
        await _catch_up(store, embedder)
    memories, unembedded = await asyncio.to_thread(store.count, embedder.name)
    return Status(
        method="embeddings" if is_ready else "keywords",
        reason=None if is_ready else embedder.unavailable_reason,
        model=embedder.source,
        memories=memories,
        unembedded=unembedded,
    )


async def embed(
    ctx: Context,
    texts: Annotated[list[Annotated[str, Field(max_length=10_000)]], Field(max_length=256)],
) -> Embeddings:
    """Give one unit vector for each text, so that other agents need no model of their own."""
    embedder, is_ready = await _embedder(ctx)
    if not is_ready:
        raise AgentError("embeddings_unavailable", embedder.unavailable_reason, status=503)
    vectors = await asyncio.to_thread(embedder.embed, texts)
    return Embeddings(model=embedder.name, vectors=[array("f", it).tolist() for it in vectors])


def _store(ctx: Context) -> Store:
    """A file for each caller, so that nobody's words affect another's search."""
    is_shared = ctx.caller.agent in parse_settings(Settings, ctx.settings).shared_with
    owner = json.dumps([None if is_shared else ctx.caller.agent, ctx.caller.principal])
    return Store(ctx.workspace / "memories" / f"{_digest(owner)}.db")


async def _embedder(ctx: Context) -> tuple[Embedder, bool]:
    """The model, and whether it is ready. The first call starts its download."""
    settings = parse_settings(Settings, ctx.settings)
    embedder = shared_embedder(settings.embedding_model, ctx.workspace)
    is_ready = await asyncio.to_thread(embedder.prepare, settings.embedding_wait)
    warning = f"At the last call, search was by keywords alone: {embedder.unavailable_reason}."
    await ctx.set_warning(None if is_ready else warning)
    return embedder, is_ready


async def _catch_up(store: Store, embedder: Embedder) -> None:
    """Embeds the memories that need it. What takes over 2 s goes on in the background."""

    def embed_some() -> int:
        if texts := store.unembedded(embedder.name, _BATCH):
            vectors = embedder.embed([text[:_EMBEDDED_CHARACTERS] for text in texts.values()])
            store.set_vectors(embedder.name, dict(zip(texts, vectors, strict=True)))
        return len(texts)

    await catch_up(store.path, lambda: asyncio.to_thread(embed_some), seconds=2)


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
