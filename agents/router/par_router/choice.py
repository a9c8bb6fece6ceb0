"""Chooses a route: by name, an open question, the rules, embeddings, and last the model."""

import asyncio
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from string import Template
from typing import Literal

from par_router.conversations import Exchange
from par_router.request import Request
from par_router.rules import Score, score_routes
from par_router.settings import SURE, Settings
from par_router.similarity import closest_route
from par_worker import AgentError, Context
from par_worker.model import Model
from par_worker.search import NoEmbeddings

_PROMPT = Template(Path(__file__).with_name("prompt.txt").read_text(encoding="utf-8"))
_SHOWN_CHARACTERS = 2000
_MAX_TOKENS = 1024  # a reasoning model thinks before it writes its few words
_MODEL_SECONDS = 20


DecidedBy = Literal[
    "agent_type", "tools_requested", "question", "rules", "embeddings", "model", "guess"
]


@dataclass(frozen=True)
class Choice:
    route: str
    decided_by: DecidedBy
    reason: str


async def choose(
    request: Request, history: Sequence[Exchange], settings: Settings, ctx: Context
) -> Choice:
    choice = _by_name(request, settings) or _by_tool(request, settings)
    if choice := choice or _by_question(history, settings):
        return choice
    scores = score_routes(request.message, history, settings)
    choice = _by_rules(scores, settings)
    note = ""
    if _is_for_embeddings(scores, settings):
        # A route that the rules speak against is left out, such as the coder for a poem.
        allowed = [name for name, score in scores.items() if score.points >= 0]
        allowed = [name for name in allowed if settings.routes[name].use_embeddings]
        try:
            name, reason = await closest_route(request.message, allowed, settings, ctx)
            return Choice(name, "embeddings", reason)
        except NoEmbeddings as error:
            note = f" Embeddings were not used: {error}."
    if choice.decided_by == "guess" and settings.use_model and ctx.model.configured:
        choice = await _by_model(request, settings, ctx.model, choice)
    return replace(choice, reason=choice.reason + note)


def stand_ins(
    choice: Choice, message: str, history: Sequence[Exchange], settings: Settings
) -> Iterator[str]:
    """Whom to try if the choice is down: other routes that the rules are sure of, then the default.

    So a route whose agent is missing or not set up takes no message away from one that works.
    """
    if choice.decided_by in ("rules", "model", "guess"):
        scores = score_routes(message, history, settings)
        for name in sorted(scores, key=lambda name: -scores[name].points):
            if name != choice.route and scores[name].points >= SURE:
                yield name
    yield settings.default


def _is_for_embeddings(scores: Mapping[str, Score], settings: Settings) -> bool:
    """Whether no rule is sure, and each route that the rules hint at has examples to compare."""
    hinted = {name: score.points for name, score in scores.items() if score.points > 0}
    return all(points < SURE and settings.routes[name].examples for name, points in hinted.items())


async def _by_model(request: Request, settings: Settings, model: Model, guess: Choice) -> Choice:
    try:
        async with asyncio.timeout(_MODEL_SECONDS):
            if name := await _ask(model, request.message, settings):
                return Choice(name, "model", f"The rules were unsure; the model chose {name}.")
        trouble = "named no route"
    except AgentError as error:
        trouble = f"failed ({error.code})"
    except TimeoutError:
        trouble = "took too long"
    return replace(guess, reason=f"{guess.reason} The model {trouble}.")


def _by_name(request: Request, settings: Settings) -> Choice | None:
    if not (wanted := (request.agent_type or "").strip().casefold()):
        return None
    routes = settings.routes
    named = [name for name in routes if name.casefold() == wanted]
    named += [name for name in routes if routes[name].agent == wanted]
    if not named:
        message = f"agent_type {wanted[:80]!r} is no route. Use one of: {', '.join(routes)}."
        raise AgentError("unknown_route", message, status=422)
    return Choice(named[0], "agent_type", f"agent_type named {named[0]}.")


def _by_tool(request: Request, settings: Settings) -> Choice | None:
    for tool in request.tools_requested or ():
        for name, route in settings.routes.items():
            if tool in route.tools:
                return Choice(name, "tools_requested", f"tools_requested has {tool}.")
    return None


def _by_question(history: Sequence[Exchange], settings: Settings) -> Choice | None:
    if history and history[-1].is_question and (name := history[-1].route) in settings.routes:
        return Choice(name, "question", f"The message answers the question from {name}.")
    return None


def _by_rules(scores: Mapping[str, Score], settings: Settings) -> Choice:
    most = max(score.points for score in scores.values())
    leaders = [name for name, score in scores.items() if score.points == most]
    if most <= 0:
        return Choice(settings.default, "rules", "The rules point to no specialist.")
    evidence = "; ".join(item for name in leaders for item in scores[name].evidence)
    if most >= SURE and len(leaders) == 1:
        return Choice(leaders[0], "rules", f"The message {evidence}.")
    guess = leaders[0] if most >= SURE else settings.default
    return Choice(guess, "guess", f"The rules were unsure: the message {evidence}.")


async def _ask(model: Model, message: str, settings: Settings) -> str | None:
    names = list(settings.routes)
    listing = "\n".join(f"- {name}: {route.description}" for name, route in settings.routes.items())
    reply = await model.complete(
        [
            {"role": "system", "content": _PROMPT.substitute(routes=listing)},
            {"role": "user", "content": message[:_SHOWN_CHARACTERS]},
        ],
        schema={
            "type": "object",
            "properties": {"route": {"type": "string", "enum": names}},
            "required": ["route"],
            "additionalProperties": False,
        },
        temperature=0,
        max_tokens=_MAX_TOKENS,
    )
    name = reply.parsed.get("route") if isinstance(reply.parsed, dict) else reply.text.strip()
    return name if name in names else None
