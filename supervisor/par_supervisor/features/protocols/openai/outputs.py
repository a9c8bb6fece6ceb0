"""Finds the text and the usage in what a chat export returns or yields."""

import json
from dataclasses import dataclass
from typing import Any

# Items of these types say what the agent is doing. Their text is no part of its answer.
_PROGRESS = ("progress", "route", "step", "note")


@dataclass(frozen=True)
class Output:
    text: bytes | None = None  # As inside a JSON string, so that pieces can be joined unparsed.
    is_whole: bool = False  # The last item, which repeats the text that came in pieces.
    tokens: tuple[int, int] | None = None  # In and out.
    finish_reason: str | None = None


def read_output(data: bytes) -> Output:
    value = json.loads(data)
    fields = value if isinstance(value, dict) else {"text": value}
    text, kind, reason = fields.get("text"), fields.get("type"), fields.get("finish_reason")
    if kind in _PROGRESS:
        return Output()
    return Output(
        json.dumps(text)[1:-1].encode() if isinstance(text, str) else None,
        kind == "result",
        _tokens(fields.get("usage")),
        reason if reason in ("length", "content_filter") else None,
    )


def _tokens(usage: Any) -> tuple[int, int] | None:
    if isinstance(usage, dict):
        for names in (("input_tokens", "output_tokens"), ("prompt_tokens", "completion_tokens")):
            used, made = map(usage.get, names)
            if type(used) is int and type(made) is int:
                return used, made
    return None
