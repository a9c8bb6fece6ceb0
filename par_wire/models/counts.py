"""Reads the tokens that a server counted, and estimates those that it didn't."""

import math
from dataclasses import dataclass
from typing import Any

_BYTES_PER_TOKEN = 3  # prose is nearer 4; a budget should err on the high side
TOKENS_PER_IMAGE = 1600
MOST_TOKENS = 10**12
# Anthropic lists these steps of a reply under `iterations`, and leaves them out of its totals.
_STEPS_BILLED_APART = ("compaction", "advisor_message")


def estimate_tokens(text: str, bytes_per_token: float = _BYTES_PER_TOKEN) -> int:
    """A token count that needs no tokenizer, since the model may be any model."""
    return math.ceil(len(text.encode(errors="replace")) / bytes_per_token)


def tokens_in(size: int) -> int:
    """The same estimate, for that many bytes."""
    return math.ceil(size / _BYTES_PER_TOKEN)


@dataclass
class Counts:
    """Zero where nothing was reported. Tokens read from or written to a cache are part of input."""

    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    cache_write_tokens: int = 0

    def read(self, answer: object) -> None:
        """Takes the usage in a reply or stream event: chat, response, embedding or message."""
        if not isinstance(answer, dict):
            return
        if answer.get("type") == "message_start":  # Its count of output is a placeholder.
            self._take({**_part(_part(answer, "message"), "usage"), "output_tokens": 0})
        elif usage := _part(answer, "usage") or _part(_part(answer, "response"), "usage"):
            self._take(usage)

    def _take(self, usage: dict[str, Any]) -> None:
        steps = usage.get("iterations")
        parts = [_read_usage(usage)] + [
            _read_usage(step)
            for step in (steps if isinstance(steps, list) else ())
            if isinstance(step, dict) and step.get("type") in _STEPS_BILLED_APART
        ]
        # A stream's counts are running totals, and a later event may leave some of them out.
        for name, before in vars(self).items():
            setattr(self, name, max(before, sum(getattr(part, name) for part in parts)))


def _read_usage(usage: dict[str, Any]) -> Counts:
    given = _count(usage, "prompt_tokens") or _count(usage, "input_tokens")
    written = _count(usage, "completion_tokens") or _count(usage, "output_tokens")
    read = _count(usage, "cache_read_input_tokens")
    stored = _count(usage, "cache_creation_input_tokens")
    if "prompt_tokens" not in usage:  # Anthropic's own input count leaves the cache out.
        given += read + stored
    details = _part(usage, "prompt_tokens_details") or _part(usage, "input_tokens_details")
    read = read or _count(details, "cached_tokens") or _count(usage, "prompt_cache_hit_tokens")
    stored = stored or _count(details, "cache_write_tokens")
    total = _count(usage, "total_tokens")
    given = given or max(total - written, 0)
    read = min(read, given)
    # Gemini and xAI count reasoning in the total alone, and bill it as output.
    return Counts(given, max(written, total - given), read, min(stored, given - read))


def _part(whole: dict[str, Any], name: str) -> dict[str, Any]:
    part = whole.get(name)
    return part if isinstance(part, dict) else {}


def _count(usage: dict[str, Any], name: str) -> int:
    count = usage.get(name)
    return int(count) if isinstance(count, int | float) and 0 < count <= MOST_TOKENS else 0
