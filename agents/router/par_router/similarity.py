"""Finds the route whose description and examples are closest in meaning to a message."""

import heapq
from collections.abc import Sequence
from statistics import fmean

from par_router.settings import Route, Settings
from par_worker import Context
from par_worker.search import NoEmbeddings, RemoteEmbedder

# Both were chosen on benchmarks/routing/tuning.yaml.
_NEIGHBOURS = 5
_LEAD = 0.03  # by which a route must beat the default
# One close text is often chance, so a route with fewer texts than neighbours must reach this.
_LEAST_WITH_FEW_TEXTS = 0.4
_EDGE_CHARACTERS = 300
_BATCH = 32

# The vectors of the routes' texts, by model and text.
_vectors: dict[tuple[str, str], bytes] = {}


async def closest_route(
    message: str, allowed: Sequence[str], settings: Settings, ctx: Context
) -> tuple[str, str]:
    """The closest of the allowed routes, or else the default, and the reason."""
    embedder = RemoteEmbedder(ctx, settings.embedder)
    async with embedder.within(settings.embedding_wait):
        similarities = await _compare(message, settings, embedder)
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
        if settings.routes[name].use_embeddings
    )
    verdict = f"is closest to {best}" if rivals else "fits no specialist clearly better"
    return best, f"In meaning, the message {verdict}: {shown}."


async def _compare(
    message: str, settings: Settings, embedder: RemoteEmbedder
) -> dict[str, list[float]]:
    """For each route, the cosine similarity of the message to each of its texts."""
    (wanted,) = await embedder.embed([_ends_of(message)])
    model = wanted.model
    texts = {name: _texts_of(route) for name, route in settings.routes.items()}
    missing = [text for group in texts.values() for text in group if (model, text) not in _vectors]
    for start in range(0, len(missing), _BATCH):
        batch = missing[start : start + _BATCH]
        for text, found in zip(batch, await embedder.embed(batch), strict=True):
            if found.model != model:
                raise NoEmbeddings(f"{embedder.agent} is changing its model")
            _vectors[model, text] = found.vector
    return {
        name: [wanted.similarity(_vectors[model, text]) for text in group]
        for name, group in texts.items()
    }


def _texts_of(route: Route) -> list[str]:
    return [_ends_of(text) for text in (route.description, *route.examples) if text.strip()]


def _ends_of(text: str) -> str:
    """Of a long text, only the ends, where a request sits. The model reads little more."""
    if len(text) <= 2 * _EDGE_CHARACTERS:
        return text
    return f"{text[:_EDGE_CHARACTERS]} {text[-_EDGE_CHARACTERS:]}"
