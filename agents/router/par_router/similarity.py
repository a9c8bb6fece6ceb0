"""Finds the route whose description and examples are closest in meaning to a message."""

import asyncio
import heapq
import time
from collections.abc import Sequence
from operator import mul
from statistics import fmean

from pydantic import BaseModel, ValidationError

from par_router.settings import Route, Settings
from par_worker import CallError, Context

# Both were chosen on benchmarks/routing/tuning.yaml.
_NEIGHBOURS = 5
_LEAD = 0.03  # by which a route must beat the default
# One close text is often chance, so a route with fewer texts than neighbours must reach this.
_LEAST_WITH_FEW_TEXTS = 0.4
_EDGE_CHARACTERS = 300
_BATCH = 32
_PAUSE_SECONDS = 30

# The vectors of the routes' texts, by model and text.
_vectors: dict[tuple[str, str], list[float]] = {}
# When to ask an embedder again that took too long, so that not every message waits for it.
_paused_until: dict[str, float] = {}


class NoEmbeddings(Exception):
    """Its message says why."""


class _Embeddings(BaseModel):
    model: str
    vectors: list[list[float]]


async def closest_route(
    message: str, allowed: Sequence[str], settings: Settings, ctx: Context
) -> tuple[str, str]:
    """The closest of the allowed routes, or else the default, and the reason."""
    similarities = await _compare_in_time(message, settings, ctx)
    scores = {
        name: fmean(heapq.nlargest(_NEIGHBOURS, found)) if found else 0.0
        for name, found in similarities.items()
    }
    rivals = [
        name
        for name in allowed
        if scores[name] > scores[settings.default] + _LEAD
        and (len(similarities[name]) >= _NEIGHBOURS or scores[name] >= _LEAST_WITH_FEW_TEXTS)
    ]
    best = max(rivals, key=scores.__getitem__, default=settings.default)
    shown = ", ".join(
        f"{name} {score:.2f}" + ("" if name in (*allowed, best) else " (ruled out by its rules)")
        for name, score in scores.items()
    )
    verdict = f"is closest to {best}" if rivals else "fits no specialist clearly better"
    return best, f"In meaning, the message {verdict}: {shown}."


async def _compare_in_time(
    message: str, settings: Settings, ctx: Context
) -> dict[str, list[float]]:
    agent = settings.embedder
    if agent == "off":
        raise NoEmbeddings("settings.embedder is off")
    if time.monotonic() >= _paused_until.get(agent, 0):
        try:
            async with asyncio.timeout(settings.embedding_wait):
                return await _compare(message, settings, ctx)
        except CallError as error:
            raise NoEmbeddings(f"{agent}: {error.message.rstrip('.')}") from None
        except TimeoutError:
            _paused_until[agent] = time.monotonic() + _PAUSE_SECONDS
    raise NoEmbeddings(f"{agent} took longer than settings.embedding_wait")


async def _compare(message: str, settings: Settings, ctx: Context) -> dict[str, list[float]]:
    """For each route, the cosine similarity of the message to each of its texts."""
    embedded = await _embed([_ends_of(message)], settings.embedder, ctx)
    model, (wanted,) = embedded.model, embedded.vectors
    texts = {name: _texts_of(route) for name, route in settings.routes.items()}
    missing = [text for group in texts.values() for text in group if (model, text) not in _vectors]
    for start in range(0, len(missing), _BATCH):
        batch = missing[start : start + _BATCH]
        found = await _embed(batch, settings.embedder, ctx)
        if found.model != model:
            raise NoEmbeddings(f"{settings.embedder} is changing its model")
        _vectors.update(zip([(model, text) for text in batch], found.vectors, strict=True))
    return {
        name: [sum(map(mul, wanted, _vectors[model, text])) for text in group]
        for name, group in texts.items()
    }


async def _embed(texts: list[str], agent: str, ctx: Context) -> _Embeddings:
    try:
        found = _Embeddings.model_validate(await ctx.call(agent, "embed", {"texts": texts}))
        if len(found.vectors) == len(texts):
            return found
    except ValidationError:
        pass
    raise NoEmbeddings(f"{agent} did not give `model`, and `vectors` with one for each text")


def _texts_of(route: Route) -> list[str]:
    return [_ends_of(text) for text in (route.description, *route.examples) if text.strip()]


def _ends_of(text: str) -> str:
    """Of a long text, only the ends, where a request sits. The model reads little more."""
    if len(text) <= 2 * _EDGE_CHARACTERS:
        return text
    return f"{text[:_EDGE_CHARACTERS]} {text[-_EDGE_CHARACTERS:]}"
