"""What goes to a model and what comes back, whichever API it speaks."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

Message = Mapping[str, Any]

DEFAULT_MAX_TOKENS = 4096  # where a budget or the API needs a limit and the caller gave none
# What every chat server knows of a message and of a tool call. Other fields are a provider's own.
MESSAGE_FIELDS = {"role", "content", "name", "refusal", "tool_calls", "tool_call_id"}
CALL_FIELDS = {"id", "type", "function", "index"}
WHOLE = ("stop", "tool_calls")  # The finish reasons of a reply that may be acted on.
# PAR reads the reply and keeps the budget by these fields, so `extra_body` can't set them.
_RESERVED = {
    *("model", "messages", "input", "stream", "n", "background"),
    *("max_tokens", "max_completion_tokens", "max_output_tokens"),
}


@dataclass(frozen=True)
class Usage:
    """Tokens spent. `cost` covers the models that have a price, and is None if none has."""

    input_tokens: int = 0
    output_tokens: int = 0
    cost: float | None = None

    @property
    def total_tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    def __add__(self, other: "Usage") -> "Usage":
        costs = [cost for cost in (self.cost, other.cost) if cost is not None]
        return Usage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            sum(costs) if costs else None,
        )


@dataclass(frozen=True)
class ToolCall:
    """A tool the model wants run. If its arguments were unreadable, `error` says so."""

    id: str
    name: str
    arguments: dict[str, Any]
    error: str | None = None


@dataclass(frozen=True)
class Reply:
    text: str = ""
    tool_calls: list[ToolCall] = field(default_factory=list)
    parsed: Any = None
    finish_reason: str = "stop"
    usage: Usage = Usage()
    model: str = ""
    thinking_blocks: list[dict[str, Any]] = field(default_factory=list, repr=False)
    # What else the provider wants back with this turn. Under "tool_calls", that of each, by id.
    provider_fields: dict[str, Any] = field(default_factory=dict, repr=False)

    @property
    def is_whole(self) -> bool:
        """Whether the model ended it, rather than a limit, a filter or anything unknown."""
        return self.finish_reason in WHOLE

    @property
    def message(self) -> dict[str, Any]:
        """This reply as the assistant's turn, to append to the conversation."""
        message = {"role": "assistant", "content": self.text, **self.provider_fields}
        of_calls = message.pop("tool_calls", {})
        if self.tool_calls:
            message["tool_calls"] = [
                {
                    "id": call.id,
                    "type": "function",
                    "function": {"name": call.name, "arguments": json.dumps(call.arguments)},
                    **of_calls.get(call.id, {}),
                }
                for call in self.tool_calls
            ]
        if self.thinking_blocks:
            # Anthropic wants its signed reasoning back along with a tool's result.
            message["thinking_blocks"] = self.thinking_blocks
        return message


@dataclass(frozen=True)
class Chunk:
    """A piece of a streamed reply. The last one has no text and carries the whole `reply`."""

    text: str = ""
    reply: Reply | None = None


@dataclass(frozen=True)
class Request:
    messages: Sequence[Message]
    tools: Sequence[Mapping[str, Any]] | None = None
    schema: Mapping[str, Any] | None = None
    temperature: float | None = None
    max_tokens: int | None = None
    stop: Sequence[str] | None = None
    reasoning_effort: str | None = None
    extra_body: Mapping[str, Any] | None = None
    stream: bool = False
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)

    def __post_init__(self) -> None:
        if not self.messages or not all(
            isinstance(message, Mapping) and "role" in message for message in self.messages
        ):
            raise ValueError('messages must be a list like [{"role": "user", "content": "Hi"}].')
        if not all("name" in tool for tool in self.tools or ()):
            raise ValueError('Each tool must be a dict of "name", "description" and "parameters".')
        if not isinstance(self.schema, Mapping | None):
            raise ValueError("schema must be a dict, such as MyModel.model_json_schema().")
        if self.max_tokens is not None and self.max_tokens < 1:
            raise ValueError("max_tokens must be at least 1.")
        if isinstance(self.stop, str):
            raise ValueError(f"stop must be a list of strings, such as [{self.stop!r}].")
        if not isinstance(self.reasoning_effort, str | None):
            raise ValueError('reasoning_effort must be a word, such as "low" or "high".')
        if not isinstance(self.extra_body, Mapping | None):
            raise ValueError('extra_body must be a dict, such as {"top_p": 0.9}.')
        if reserved := sorted(_RESERVED.intersection(self.extra_body or ())):
            raise ValueError(f"extra_body can't set {reserved[0]}: PAR sets it. Leave it out.")
        try:
            data = [self.messages, self.tools, self.schema, self.extra_body]
            json.dumps(data, ensure_ascii=False).encode()
        except (TypeError, ValueError) as error:
            fix = "Pass only dicts, lists, text and numbers."
            problem = f"messages, tools, schema and extra_body must be JSON data: {error}."
            raise ValueError(f"{problem} {fix}") from None

    def added_fields(self) -> set[str]:
        """The names of the fields of a provider's own in the messages and their tool calls."""
        calls = [call for message in self.messages for call in message.get("tool_calls") or ()]
        of_messages = {name for message in self.messages for name in message} - MESSAGE_FIELDS
        return of_messages | {name for call in calls for name in call} - CALL_FIELDS
