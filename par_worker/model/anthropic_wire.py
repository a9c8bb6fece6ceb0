"""Anthropic's Messages format, translated from and to OpenAI-style messages."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from par_wire.models.causes import Cause
from par_wire.models.endpoints import Endpoint
from par_worker.model.draft import Draft, DraftCall
from par_worker.model.parsing import parse_json
from par_worker.model.prompt_cache import mark_stable_prefix, with_mark
from par_worker.model.quirks import Quirks
from par_worker.model.schemas import is_closed, with_schema_instruction
from par_worker.model.types import DEFAULT_MAX_TOKENS, Message, Request

NAME, PATH = "Anthropic's Messages", "/messages"
Block = dict[str, Any]

_SYSTEM_ROLES = ("system", "developer")
_THINKING = ("thinking", "redacted_thinking")
# The deltas that add text to a block, and the field that has it in both.
_TEXT_DELTAS = {"text_delta": "text", "thinking_delta": "thinking", "compaction_delta": "content"}
_FINISH_REASONS = {
    "end_turn": "stop",
    "stop_sequence": "stop",
    "tool_use": "tool_calls",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "refusal": "content_filter",
}


def write_body(request: Request, endpoint: Endpoint, quirks: Quirks) -> dict[str, Any]:
    messages = request.messages
    body: dict[str, Any] = {"model": endpoint.model}
    if request.schema is not None:
        native = is_closed(request.schema) and quirks.allows(Cause.SCHEMA)
        if native:
            body["output_config"] = {"format": {"type": "json_schema", "schema": request.schema}}
        if not (native and endpoint.is_provider):
            messages = with_schema_instruction(messages, request.schema)
    if request.reasoning_effort and quirks.allows(Cause.REASONING_EFFORT):
        body.setdefault("output_config", {})["effort"] = request.reasoning_effort
    system = [b for m in messages if m["role"] in _SYSTEM_ROLES for b in _blocks(m, quirks)]
    if any("cache_control" in block for block in system):
        body["system"] = system
    elif system:
        body["system"] = "\n\n".join(block["text"] for block in system)
    body["messages"] = _turns([m for m in messages if m["role"] not in _SYSTEM_ROLES], quirks)
    body["max_tokens"] = quirks.limit(request.max_tokens or DEFAULT_MAX_TOKENS)
    if request.tools:
        body["tools"] = [
            {
                "name": tool["name"],
                "description": tool.get("description", ""),
                "input_schema": tool.get("parameters") or {"type": "object"},
                **{name: tool[name] for name in ("strict", "cache_control") if name in tool},
            }
            for tool in request.tools
        ]
    if request.temperature is not None and quirks.allows(Cause.TEMPERATURE):
        body["temperature"] = request.temperature
    if request.stop:
        body["stop_sequences"] = list(request.stop)
    if request.stream:
        body["stream"] = True
    if quirks.allows(Cause.CACHE_CONTROL) and "cache_control" not in (request.extra_body or ()):
        mark_stable_prefix(body)
    return body


def _turns(messages: Sequence[Message], quirks: Quirks) -> list[Block]:
    """Merges adjacent messages of one role, as parallel tool results must share a turn."""
    turns: list[Block] = []
    for message in messages:
        role = "assistant" if message["role"] == "assistant" else "user"
        blocks = _blocks(message, quirks)
        if turns and turns[-1]["role"] == role:
            turns[-1]["content"] += blocks
        elif blocks:
            turns.append({"role": role, "content": blocks})
    return turns


def _blocks(message: Message, quirks: Quirks) -> list[Block]:
    if message["role"] == "tool":
        call_id = _id(message["tool_call_id"])
        blocks = [{"type": "tool_result", "tool_use_id": call_id, "content": _content(message)}]
    else:
        blocks = _original_blocks(message) or _rebuilt_blocks(message)
    kept = [block for block in blocks if quirks.replays or block["type"] not in _THINKING]
    return with_mark(kept, message.get("cache_control"))


def _original_blocks(message: Message) -> list[Block]:
    """The blocks as they came, unless the message was edited since."""
    blocks, said = message.get("content_blocks") or [], Draft()
    _read_blocks(blocks, said)
    return list(blocks) if said.matches(message) else []


def _rebuilt_blocks(message: Message) -> list[Block]:
    calls = [_tool_use(call) for call in message.get("tool_calls") or ()]
    return [*message.get("thinking_blocks", ()), *_content(message), *calls]


def _tool_use(call: Mapping[str, Any]) -> Block:
    name, arguments = call["function"]["name"], call["function"].get("arguments")
    given = parse_json(arguments) if isinstance(arguments, str) else arguments
    return {"type": "tool_use", "id": _id(call["id"]), "name": name, "input": given or {}}


def _id(call_id: str) -> str:
    """Replaces the characters that Anthropic refuses, which another server's id may have."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", call_id)


def _content(message: Message) -> list[Block]:
    content = message.get("content") or ""
    parts: Any = [{"type": "text", "text": content}] if isinstance(content, str) else content
    return [
        _image(part) if part["type"] == "image_url" else part
        for part in parts
        if part["type"] != "text" or part["text"].strip()  # blank text is refused
    ]


def _image(part: Block) -> Block:
    url = part["image_url"]["url"]
    source = {"type": "url", "url": url}
    if inline := re.fullmatch(r"data:([^;,]+);base64,(.*)", url, re.DOTALL):
        source = {"type": "base64", "media_type": inline[1], "data": inline[2]}
    return with_mark([{"type": "image", "source": source}], part.get("cache_control"))[0]


def read_reply(reply: Mapping[str, Any], draft: Draft) -> None:
    _read_ending(reply["content"], reply.get("stop_reason") or "end_turn", draft)


def read_event(event: Mapping[str, Any], draft: Draft) -> str:
    """Adds one event of a stream to `draft`, and returns the new text."""
    text = ""
    match event["type"]:
        case "content_block_start":
            block = draft.blocks[event["index"]] = event["content_block"]
            text = block["text"] if block["type"] == "text" else ""
        case "content_block_delta":
            _extend_block(draft.blocks[event["index"]], event["delta"])
            text = event["delta"]["text"] if event["delta"]["type"] == "text_delta" else ""
        case "message_delta" if reason := event["delta"].get("stop_reason"):
            _read_ending(list(draft.blocks.values()), reason, draft)
            return ""
    draft.pieces.append(text)
    return text


def _extend_block(block: Block, delta: Block) -> None:
    match delta["type"]:
        case kind if name := _TEXT_DELTAS.get(kind):
            block[name] = (block.get(name) or "") + (delta[name] or "")
        case "input_json_delta":  # `input` is text until the reply ends.
            before = block["input"] if isinstance(block.get("input"), str) else ""
            block["input"] = before + delta["partial_json"]
        case "signature_delta":
            block["signature"] = delta["signature"]
        case "citations_delta":
            block["citations"] = [*(block.get("citations") or ()), delta["citation"]]


def _read_ending(blocks: list[Block], reason: str, draft: Draft) -> None:
    draft.finish_reason = _FINISH_REASONS.get(reason, reason)
    _read_blocks(blocks, draft)
    original = [_for_replay(block) for block in blocks if block.get("text") != ""]
    if original != _rebuilt_blocks(draft.as_message()):
        draft.fields["content_blocks"] = original


def _read_blocks(blocks: list[Block], draft: Draft) -> None:
    draft.pieces = [str(block["text"]) for block in blocks if block["type"] == "text"]
    draft.thinking = [block for block in blocks if block["type"] in _THINKING]
    draft.calls = [
        DraftCall(block["id"], block["name"], _as_text(block.get("input") or {}))
        for block in blocks
        if block["type"] == "tool_use"
    ]


def _as_text(arguments: object) -> str:
    return arguments if isinstance(arguments, str) else json.dumps(arguments)


def _for_replay(block: Block) -> Block:
    if block["type"] in _THINKING:
        return block
    given = {name: value for name, value in block.items() if value is not None}
    if isinstance(given.get("input"), str):
        given["input"] = parse_json(given["input"]) or {}
    return given
