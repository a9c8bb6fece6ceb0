"""A reply while it is arriving."""

import json
import uuid
from dataclasses import dataclass, field, replace
from typing import Any

from par_wire.models.counts import TOKENS_PER_IMAGE, Counts, estimate_tokens
from par_wire.models.endpoints import Endpoint
from par_worker.model.parsing import parse_json
from par_worker.model.types import WHOLE, Message, Reply, Request, ToolCall, Usage

_TOKENS_PER_MESSAGE = 4


def estimate_prompt(request: Request) -> int:
    structures: list[object] = [request.tools, request.schema]
    tokens = 0
    for message in request.messages:
        tokens += _TOKENS_PER_MESSAGE
        structures += [message.get("tool_calls"), message.get("reasoning_content")]
        content = message.get("content") or ""
        for part in [{"text": content}] if isinstance(content, str) else content:
            tokens += estimate_tokens(part["text"]) if "text" in part else TOKENS_PER_IMAGE
    return tokens + sum(estimate_tokens(json.dumps(item)) for item in structures if item)


@dataclass
class DraftCall:
    id: str = ""
    name: str = ""
    arguments: str = ""
    index: int | None = None
    fields: dict[str, Any] = field(default_factory=dict)  # The provider's own.

    def finish(self) -> ToolCall:
        arguments = parse_json(self.arguments.strip() or "{}")
        if isinstance(arguments, dict):
            return ToolCall(self.id, self.name, arguments)
        return ToolCall(self.id, self.name, {}, "The arguments were not a JSON object.")


@dataclass
class Draft:
    pieces: list[str] = field(default_factory=list)
    calls: list[DraftCall] = field(default_factory=list)
    blocks: dict[int, dict[str, Any]] = field(default_factory=dict)  # As they came, by position.
    thinking: list[dict[str, Any]] = field(default_factory=list)
    fields: dict[str, Any] = field(default_factory=dict)  # To go back with the turn.
    fingerprint: str = ""
    finish_reason: str | None = None
    counts: Counts = field(default_factory=Counts)

    def usage(self, request: Request, endpoint: Endpoint) -> Usage:
        """The server's counts, or estimates where it gave none."""
        written = "".join([*self.pieces, *(call.arguments for call in self.calls)])
        input_tokens = self.counts.input_tokens or estimate_prompt(request)
        output_tokens = self.counts.output_tokens or estimate_tokens(written)
        counts = replace(self.counts, input_tokens=input_tokens, output_tokens=output_tokens)
        return Usage(input_tokens, output_tokens, endpoint.cost(counts))

    def as_message(self) -> Message:
        calls = [call.finish() for call in self.calls]
        return Reply("".join(self.pieces), calls, thinking_blocks=self.thinking).message

    def matches(self, message: Message) -> bool:
        """Whether an assistant's message still says what this does, or was edited since."""
        said = self.as_message()
        return all(
            (message.get(name) or None) == (said.get(name) or None)
            for name in ("content", "tool_calls", "thinking_blocks")
        )

    def finish(self, request: Request, endpoint: Endpoint) -> Reply:
        text = _encodable("".join(self.pieces))
        reason = self.finish_reason or "stop"
        calls = self.calls if reason in WHOLE else []
        for position, call in enumerate(calls):
            if call.id in ("", *(earlier.id for earlier in calls[:position])):
                call.id = f"call_{uuid.uuid4().hex[:24]}"
        fields = dict(self.fields)
        if of_calls := {call.id: call.fields for call in calls if call.fields}:
            fields["tool_calls"] = of_calls
        return Reply(
            text=text,
            tool_calls=[call.finish() for call in calls],
            parsed=parse_json(text) if reason in WHOLE and request.schema is not None else None,
            finish_reason="tool_calls" if calls else reason,
            usage=self.usage(request, endpoint),
            model=endpoint.model,
            thinking_blocks=self.thinking,
            provider_fields=json.loads(_encodable(json.dumps(fields, ensure_ascii=False))),
        )


def _encodable(text: str) -> str:
    """Half a surrogate pair is valid JSON, but can be neither stored nor sent on."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
