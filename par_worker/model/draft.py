"""A reply while it is arriving."""

import json
import uuid
from dataclasses import dataclass, field, replace
from typing import Any

from par_wire.models.counts import TOKENS_PER_IMAGE, Counts, estimate_tokens
from par_wire.models.endpoints import Endpoint
from par_worker.model.parsing import parse_json
from par_worker.model.types import Reply, Request, ToolCall, Usage

_TOKENS_PER_MESSAGE = 4


def estimate_prompt(request: Request) -> int:
    structures: list[object] = [request.tools, request.schema]
    tokens = 0
    for message in request.messages:
        tokens += _TOKENS_PER_MESSAGE
        structures.append(message.get("tool_calls"))
        content = message.get("content") or ""
        for part in [{"text": content}] if isinstance(content, str) else content:
            tokens += estimate_tokens(part["text"]) if "text" in part else TOKENS_PER_IMAGE
    return tokens + sum(estimate_tokens(json.dumps(item)) for item in structures if item)


@dataclass
class DraftCall:
    id: str = ""
    name: str = ""
    arguments: str = ""

    def finish(self) -> ToolCall:
        call_id = self.id or f"call_{uuid.uuid4().hex[:24]}"
        arguments = parse_json(self.arguments.strip() or "{}")
        if isinstance(arguments, dict):
            return ToolCall(call_id, self.name, arguments)
        return ToolCall(call_id, self.name, {}, "The arguments were not a JSON object.")


@dataclass
class Draft:
    pieces: list[str] = field(default_factory=list)
    calls: dict[object, DraftCall] = field(default_factory=dict)
    thinking: dict[int, dict[str, Any]] = field(default_factory=dict)
    finish_reason: str | None = None
    counts: Counts = field(default_factory=Counts)

    def usage(self, request: Request, endpoint: Endpoint) -> Usage:
        """The server's counts, or estimates where it gave none."""
        written = "".join([*self.pieces, *(call.arguments for call in self.calls.values())])
        input_tokens = self.counts.input_tokens or estimate_prompt(request)
        output_tokens = self.counts.output_tokens or estimate_tokens(written)
        counts = replace(self.counts, input_tokens=input_tokens, output_tokens=output_tokens)
        return Usage(input_tokens, output_tokens, endpoint.cost(counts))

    def finish(self, request: Request, endpoint: Endpoint) -> Reply:
        # Half a surrogate pair is valid JSON, but can be neither stored nor sent on.
        text = "".join(self.pieces).encode("utf-16", "surrogatepass").decode("utf-16", "replace")
        reason = self.finish_reason or "stop"
        whole = reason not in ("length", "content_filter")
        calls = [call.finish() for call in self.calls.values()] if whole else []
        return Reply(
            text=text,
            tool_calls=calls,
            parsed=parse_json(text) if whole and request.schema is not None else None,
            finish_reason="tool_calls" if calls else reason,
            usage=self.usage(request, endpoint),
            model=endpoint.model,
            thinking_blocks=list(self.thinking.values()),
        )
