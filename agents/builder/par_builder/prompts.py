"""Asks the model, with the words in prompts.toml."""

import tomllib
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from par_builder.settings import settings_of
from par_worker import Context
from par_worker.model import Message, Reply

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
