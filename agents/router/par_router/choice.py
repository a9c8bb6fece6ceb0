"""Chooses a route: what the caller named, then the rules, and the model only if they are unsure."""

import asyncio
from dataclasses import dataclass
from pathlib import Path
from string import Template
from typing import Literal

from par_router.patterns import words_of
from par_router.request import Request
from par_router.settings import SURE, Route, Settings
from par_worker import AgentError
from par_worker.model import Model

_PROMPT = Template(Path(__file__).with_name("prompt.txt").read_text(encoding="utf-8"))
_SHOWN_CHARACTERS = 2000
_MAX_TOKENS = 1024  # a reasoning model thinks before it writes its few words
_MODEL_SECONDS = 20


@dataclass(frozen=True)
class Choice:
    route: str
    decided_by: Literal["agent_type", "tools_requested", "rules", "model", "guess"]
    reason: str


async def choose(request: Request, settings: Settings, model: Model) -> Choice:
    choice = _by_name(request, settings) or _by_tool(request, settings)
    choice = choice or _by_rules(request.message, settings)
    if choice.decided_by != "guess" or not (settings.use_model and model.configured):
        return choice
    try:
        async with asyncio.timeout(_MODEL_SECONDS):
            if name := await _ask(model, request.message, settings):
                return Choice(name, "model", f"The rules were unsure; the model chose {name}.")
        trouble = "named no route"
    except AgentError as error:
        trouble = f"failed ({error.code})"
    except TimeoutError:
        trouble = "took too long"
    return Choice(choice.route, "guess", f"{choice.reason} The model {trouble}.")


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


def _by_rules(message: str, settings: Settings) -> Choice:
    words = words_of(message)
    scores = {name: _score(route, words) for name, route in settings.routes.items()}
    most = max(points for points, _ in scores.values())
    leaders = [name for name, (points, _) in scores.items() if points == most]
    if most <= 0:
        return Choice(settings.default, "rules", "The rules point to no specialist.")
    evidence = "; ".join(item for name in leaders for item in scores[name][1])
    if most >= SURE and len(leaders) == 1:
        return Choice(leaders[0], "rules", f"The message {evidence}.")
    guess = leaders[0] if most >= SURE else settings.default
    return Choice(guess, "guess", f"The rules were unsure: the message {evidence}.")


def _score(route: Route, words: str) -> tuple[int, list[str]]:
    """The points of the best matching rule, less those of every matching negative rule."""
    found = [
        (rule.points, f'{label} ("{phrase}")')
        for label, rule in route.rules.items()
        if (phrase := rule.find(words))
    ]
    strongest = sorted((item for item in found if item[0] > 0), reverse=True)[:1]
    counted = strongest + [item for item in found if item[0] < 0]
    return sum(points for points, _ in counted), [evidence for _, evidence in counted]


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
