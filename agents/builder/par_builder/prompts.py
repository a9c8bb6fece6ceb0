"""Asks the model, with the words in prompts.toml."""

import tomllib
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from par_builder.settings import settings_of
from par_worker import Context
from par_worker.model import Message, Reply
from par_worker.settings import list_problems

Shape = TypeVar("Shape", bound=BaseModel)
_ATTEMPTS = 3
_TEXTS = tomllib.loads(Path(__file__).with_name("prompts.toml").read_text(encoding="utf-8"))


def prompt(name: str, /, **values: Any) -> str:
    return str(_TEXTS[name]).format(**values).strip()


def user(text: str) -> Message:
    return {"role": "user", "content": text}


async def ask(ctx: Context, messages: list[Message], shape: type[BaseModel]) -> Reply:
    settings = settings_of(ctx)
    return await ctx.model.complete(
        messages,
        schema=shape.model_json_schema(),
        temperature=settings.temperature,
        max_tokens=settings.max_tokens,
    )


async def ask_until_usable(
    ctx: Context, text: str, shape: type[Shape], check: Callable[[Shape], Awaitable[list[str]]]
) -> tuple[Shape | None, list[str]]:
    """Asks until `check` passes. Returns the last answer that fit `shape`, and any problems."""
    messages, answer = [user(text)], None
    for _ in range(_ATTEMPTS):
        reply = await ask(ctx, messages, shape)
        try:
            answer = shape.model_validate(reply.parsed)
        except ValidationError as error:
            problems = list_problems(error)[:10]
            if reply.parsed is None:
                problems = ["The reply was cut off, or was not one JSON object."]
        else:
            problems = await check(answer)
        if not problems:
            break
        said = {"role": "assistant", "content": reply.text or "(nothing)"}
        messages += [said, user(prompt("again", problems="\n".join(problems)))]
    return answer, problems
