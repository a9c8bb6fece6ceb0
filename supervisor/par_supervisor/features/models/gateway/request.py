"""Reads what metering needs of a request, and refuses whatever a server might read otherwise."""

import json
from dataclasses import dataclass
from typing import Any

from par_supervisor.features.models.gateway.errors import invalid
from par_wire.models.counts import MOST_TOKENS, TOKENS_PER_IMAGE, tokens_in
from par_wire.models.messages import LONGEST_NAME

# Parsing takes memory and time for each value. No prompt that a model can read has this many.
_MOST_VALUES = 2_000_000
_MOST_REPLIES = 128
_LIMITS = ("max_tokens", "max_completion_tokens", "max_output_tokens", "n_predict")
# With these, a router or a provider may choose a model that the request doesn't name.
_OTHER_MODELS = ("models", "fallbacks", "context_window_fallbacks", "content_policy_fallbacks")
_READ = frozenset(
    (*_LIMITS, *_OTHER_MODELS, "model", "stream", "stream_options", "n", "best_of", "background")
)
_MEDIA = ("url", "image_url", "data", "file_data")


@dataclass(frozen=True)
class Api:
    path: str
    limit_names: tuple[str, ...] = ()  # The usual one first.
    least_output: int = 1
    is_free: bool = False

    @property
    def is_anthropic(self) -> bool:
        return self.path.startswith("/messages")


CHAT = Api("/chat/completions", ("max_tokens", "max_completion_tokens"))
EMBEDDINGS = Api("/embeddings", least_output=0)
APIS = {
    api.path: api
    for api in (
        CHAT,
        EMBEDDINGS,
        Api("/responses", ("max_output_tokens",), least_output=16),
        Api("/messages", ("max_tokens",)),
        Api("/messages/count_tokens", least_output=0, is_free=True),
    )
}


class ModelRequest:
    def __init__(self, api: Api, body: bytes) -> None:
        self.api = api
        self.body = body
        self.fields = fields = _parse(body)
        self.model: str = model_name(fields.get("model"))
        self.stream = _flag(fields, "stream")
        if _flag(fields, "background"):
            raise invalid("PAR's model gateway can't meter a background response. Stream it.")
        if not isinstance(options := fields.get("stream_options"), dict | None):
            raise invalid("stream_options must be an object.")
        _check_spelling(options or {}, frozenset(["include_usage"]))
        self.wants_usage = _flag(options or {}, "include_usage")
        self.limits = {name: it for name in _LIMITS if (it := _count(fields, name, MOST_TOKENS))}
        self.replies = max(_count(fields, name, _MOST_REPLIES) or 1 for name in ("n", "best_of"))
        self.prompt_tokens = _estimate_prompt(body, fields)

    @property
    def has_limit(self) -> bool:
        """A limit under a name of another API would be ignored by the server."""
        return any(name in self.limits for name in self.api.limit_names)

    @property
    def output(self) -> int | None:
        if not self.api.limit_names:
            return 0
        return max(self.limits.values()) if self.has_limit else None

    @property
    def least_output(self) -> int:
        """Anthropic refuses a limit that is not above the budget for thinking."""
        thinking = self.fields.get("thinking")
        budget = thinking.get("budget_tokens") if isinstance(thinking, dict) else None
        least = budget + 1 if isinstance(budget, int) and 0 < budget < MOST_TOKENS else 0
        return min(max(least, self.api.least_output), self.output or MOST_TOKENS)

    def models_in_tools(self) -> list[object]:
        """A tool that the provider runs may ask a model of its own."""
        tools = self.fields.get("tools")
        listed = tools if isinstance(tools, list) else []
        return [tool["model"] for tool in listed if isinstance(tool, dict) and "model" in tool]

    def fallback_field(self) -> str | None:
        return next((name for name in _OTHER_MODELS if self.fields.get(name)), None)

    def with_changes(self, changes: dict[str, Any]) -> bytes:
        """The client's own bytes, unless a field has to change."""
        if all(self.fields.get(name) == value for name, value in changes.items()):
            return self.body
        return json.dumps(self.fields | changes, separators=(",", ":")).encode()


def model_name(given: object) -> str:
    if not (isinstance(given, str) and 0 < len(given) <= LONGEST_NAME and given.isprintable()):
        raise invalid(
            f"The request must name a model, in up to {LONGEST_NAME} characters. "
            "The operator's choice is in the variable MODEL_NAME."
        )
    if "," in given:  # LiteLLM asks each of them, and a pattern could match the whole list.
        raise invalid(f"{given!r} names several models. Name one.")
    return given


def _parse(body: bytes) -> dict[str, Any]:
    if len(body) > _MOST_VALUES and sum(map(body.count, (b",", b"[", b"{"))) > _MOST_VALUES:
        raise invalid(f"The request has over {_MOST_VALUES:,} JSON values. Send less.", 413)
    try:
        fields = _DECODER.decode(body.decode("utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise invalid(f"The request's body must be JSON in UTF-8: {error!s:.200}.") from None
    if not isinstance(fields, dict):
        raise invalid("The request's body must be a JSON object.")
    _check_spelling(fields, _READ)
    # LiteLLM lets the fields in here replace the request's own.
    if isinstance(extra := fields.get("extra_body"), dict) and (hidden := _READ & extra.keys()):
        raise invalid(f"Put {min(hidden)} outside extra_body, where PAR reads it.")
    return fields


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Parsers differ in which of two values they keep."""
    if len(fields := dict(pairs)) < len(pairs):
        raise ValueError("an object has the same key twice")
    return fields


_DECODER = json.JSONDecoder(object_pairs_hook=_without_repeats)


def _check_spelling(fields: dict[str, Any], read: frozenset[str]) -> None:
    """Servers written in Go take a key in any case."""
    for name in fields:
        if name not in read and name.casefold() in read:
            raise invalid(f"Write {name!r} as {name.casefold()!r}.")


def _flag(fields: dict[str, Any], name: str) -> bool:
    if not isinstance(value := fields.get(name), bool | None):
        raise invalid(f"{name} must be true or false.")
    return bool(value)


def _count(fields: dict[str, Any], name: str, most: int) -> int | None:
    if (value := fields.get(name)) is None:
        return None
    if type(value) not in (int, float) or not 1 <= value <= most or value % 1:
        raise invalid(f"{name} must be a whole number from 1 to {most:,}, or left out.")
    return int(value)


def _estimate_prompt(body: bytes, fields: dict[str, Any]) -> int:
    """By its size, but an image or a file in base64 takes far fewer tokens than that suggests."""
    size, media = len(body), 0
    unread: list[Any] = [fields] if b"base64" in body or b'"input_audio"' in body else []
    while unread:
        part = unread.pop()
        for name, value in part.items() if isinstance(part, dict) else enumerate(part):
            if isinstance(value, dict | list):
                unread.append(value)
            elif name in _MEDIA and isinstance(value, str) and _is_base64(value):
                size, media = size - len(value), media + 1
    return tokens_in(size) + media * TOKENS_PER_IMAGE


def _is_base64(text: str) -> bool:
    return tokens_in(len(text)) > TOKENS_PER_IMAGE and " " not in text
