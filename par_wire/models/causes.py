"""Tells from a server's error what it refused."""

import re
from collections.abc import Mapping
from enum import Enum, auto
from typing import NamedTuple


class Cause(Enum):
    TEMPERATURE = auto()
    STOP = auto()
    STREAM_OPTIONS = auto()
    SCHEMA = auto()
    REASONING_EFFORT = auto()
    CACHE_CONTROL = auto()
    LIMIT = auto()  # Anything about the limit on the reply's tokens, such as its name.
    LIMIT_TOO_LARGE = auto()
    PROMPT_TOO_LONG = auto()
    TOOLS = auto()
    NEEDS_RESPONSES = auto()


class _Signs(NamedTuple):
    wording: str
    params: tuple[str, ...] = ()  # The error's `param`: the field that it is about.
    codes: tuple[str, ...] = ()  # The error's `code` or `type`.


_LIMITS = ("max_tokens", "max_completion_tokens", "max_output_tokens")
_ABOUT_LIMIT = "|".join(_LIMITS)

# OpenAI names the field or gives a code, and that decides. Anthropic, Gemini, DeepSeek, Ollama and
# mostly vLLM give only a sentence, so these patterns rest on wording that may change. This is the
# only place that does. A miss is harmless: the caller gets the server's own error. A wrong match
# costs a further request, without a field that is optional.
_SIGNS = {
    Cause.TEMPERATURE: _Signs("temperature", ("temperature",)),
    Cause.STOP: _Signs(r"""['"`]stop['"`]|\bstop (is|seq|param)|param\w*:? stop\b""", ("stop",)),
    Cause.STREAM_OPTIONS: _Signs("stream_options|include_usage", ("stream_options",)),
    Cause.SCHEMA: _Signs(
        r"response_format|output_config(?!\.effort)|schema|structured output|grammar",
        ("response_format", "text"),
    ),
    Cause.REASONING_EFFORT: _Signs(
        "effort|not support thinking", ("reasoning_effort", "reasoning")
    ),
    Cause.CACHE_CONTROL: _Signs("cache_control"),
    Cause.LIMIT: _Signs(_ABOUT_LIMIT, _LIMITS),
    Cause.LIMIT_TOO_LARGE: _Signs(
        rf"^(?=.*({_ABOUT_LIMIT}|in the completion|output tokens))"
        r".*(too large|at most|maximum|exceed|less than|valid range|context length|\d > \d)",
        codes=("integer_above_max_value",),
    ),
    Cause.PROMPT_TOO_LONG: _Signs(
        r"context.{0,20}(length|window|size)|prompt is too long|input token count.{0,20}exceeds",
        codes=("context_length_exceeded", "exceed_context_size_error", "request_too_large"),
    ),
    Cause.TOOLS: _Signs(r"not support (tools|function)|tools?\b.{0,40}(not supported|requires --)"),
    Cause.NEEDS_RESPONSES: _Signs(r"v1/responses|responses api"),
}


def causes_of(body: object, message: str) -> frozenset[Cause]:
    """What an error may be about. `message` is its text, on one line."""
    error = body.get("error", body) if isinstance(body, Mapping) else None
    fields = error if isinstance(error, Mapping) else {}
    param = str(fields.get("param")).partition(".")[0]
    named = {cause for cause, signs in _SIGNS.items() if param in signs.params}
    return frozenset(
        cause
        for cause, signs in _SIGNS.items()
        if cause in named
        or fields.get("code") in signs.codes
        or fields.get("type") in signs.codes
        or (not (named and signs.params) and re.search(signs.wording, message.lower()))
    )
