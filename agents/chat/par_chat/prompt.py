"""Builds the messages that the model sees."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from par_chat.memory import Exchange

_RECALL = Path(__file__).with_name("recall_prompt.txt").read_text(encoding="utf-8").strip()
_RECALLED_CHARACTERS = 1500


class Turn(BaseModel):
    role: Literal["user", "assistant"]
    content: str


def turns_of(exchanges: Sequence[Exchange]) -> list[Turn]:
    turns = []
    for each in exchanges:
        turns.append(Turn(role="user", content=each.message))
        turns.append(Turn(role="assistant", content=each.reply))
    return turns


def latest_that_fit(history: Sequence[Turn], characters: int) -> list[Turn]:
    """The latest turns that fit, starting with a user's turn as many chat templates demand."""
    start = len(history)
    for index in reversed(range(len(history))):
        characters -= len(history[index].content) + 1
        if characters < 0:
            break
        if history[index].role == "user":
            start = index
    return list(history[start:])


def build_messages(
    persona: str, memories: Sequence[Exchange], history: Sequence[Turn], message: str
) -> list[dict[str, str]]:
    recalled = "\n".join([_RECALL, *map(_record, memories)]) if memories else ""
    system = f"{persona}\n\n{recalled}".strip()
    return [
        *([{"role": "system", "content": system}] if system else []),
        *(turn.model_dump() for turn in history),
        {"role": "user", "content": message},
    ]


def _record(exchange: Exchange) -> str:
    said = {"user": exchange.message, "assistant": exchange.reply}
    shortened = {who: text[:_RECALLED_CHARACTERS] for who, text in said.items()}
    return json.dumps({"time": exchange.time, **shortened}, ensure_ascii=False)
