"""Anthropic's Messages format, translated from and to OpenAI-style messages."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from par_wire.models.endpoints import Endpoint
from par_worker.model.draft import Draft, DraftCall
from par_worker.model.parsing import parse_json
from par_worker.model.quirks import Quirks
from par_worker.model.schemas import is_closed, with_schema_instruction
from par_worker.model.types import DEFAULT_MAX_TOKENS, Message, Request

Block = dict[str, Any]

_SYSTEM_ROLES = ("system", "developer")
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
        native = is_closed(request.schema) and "output_config" not in quirks.refused
        if native:
            body["output_config"] = {"format": {"type": "json_schema", "schema": request.schema}}
        if not (native and endpoint.is_provider):
            messages = with_schema_instruction(messages, request.schema)
    system = [block for m in messages if m["role"] in _SYSTEM_ROLES for block in _content(m)]
    if system:
        body["system"] = "\n\n".join(block["text"] for block in system)
    body["messages"] = _turns([m for m in messages if m["role"] not in _SYSTEM_ROLES])
    body["max_tokens"] = quirks.limit(request.max_tokens or DEFAULT_MAX_TOKENS)
    if request.tools:
        body["tools"] = [
            {
                "name": tool["name"],
                "description": tool.get("description", ""),
                "input_schema": tool.get("parameters") or {"type": "object"},
            }
            for tool in request.tools
        ]
    if request.temperature is not None and "temperature" not in quirks.refused:
        body["temperature"] = request.temperature
    if request.stop:
        body["stop_sequences"] = list(request.stop)
    if request.stream:
        body["stream"] = True
    return body


def _turns(messages: Sequence[Message]) -> list[Block]:
    """Merges adjacent messages of one role, as parallel tool results must share a turn."""
    turns: list[Block] = []
    for message in messages:
        role = "assistant" if message["role"] == "assistant" else "user"
        blocks = _blocks(message)
        if turns and turns[-1]["role"] == role:
            turns[-1]["content"] += blocks
        elif blocks:
            turns.append({"role": role, "content": blocks})
    return turns


def _blocks(message: Message) -> list[Block]:
    content = _content(message)
    if message["role"] == "tool":
        call_id = _id(message["tool_call_id"])
        return [{"type": "tool_result", "tool_use_id": call_id, "content": content}]
    calls = [_tool_use(call) for call in message.get("tool_calls") or ()]
    return [*message.get("thinking_blocks", ()), *content, *calls]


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
        _image(part["image_url"]["url"]) if part["type"] == "image_url" else part
        for part in parts
        if part["type"] != "text" or part["text"].strip()  # blank text is refused
    ]


def _image(url: str) -> Block:
    source = {"type": "url", "url": url}
    if inline := re.fullmatch(r"data:([^;,]+);base64,(.*)", url, re.DOTALL):
        source = {"type": "base64", "media_type": inline[1], "data": inline[2]}
    return {"type": "image", "source": source}


def read_reply(reply: Mapping[str, Any], draft: Draft) -> None:
    for index, block in enumerate(reply["content"]):
        _start_block(index, block, draft)
    draft.counts.read(reply)
    _read_ending(reply, draft)


def read_event(event: Mapping[str, Any], draft: Draft) -> str:
    """Adds one event of a stream to `draft`, and returns the new text."""
    draft.counts.read(event)
    match event["type"]:
        case "content_block_start":
            return _start_block(event["index"], event["content_block"], draft)
        case "content_block_delta":
            return _extend_block(event["index"], event["delta"], draft)
        case "message_delta":
            _read_ending(event["delta"], draft)
    return ""


def _start_block(index: int, block: Block, draft: Draft) -> str:
    match block["type"]:
        case "text":
            draft.pieces.append(str(block["text"]))
            return draft.pieces[-1]
        case "tool_use":
            arguments = json.dumps(block["input"]) if block.get("input") else ""
            draft.calls[index] = DraftCall(block["id"], block["name"], arguments)
        case "thinking" | "redacted_thinking":
            draft.thinking[index] = block
    return ""


def _extend_block(index: int, delta: Block, draft: Draft) -> str:
    match delta["type"]:
        case "text_delta":
            draft.pieces.append(str(delta["text"]))
            return draft.pieces[-1]
        case "input_json_delta":
            draft.calls[index].arguments += delta["partial_json"]
        case "thinking_delta":
            draft.thinking[index]["thinking"] += delta["thinking"]
        case "signature_delta":
            draft.thinking[index]["signature"] = delta["signature"]
    return ""


def _read_ending(ending: Mapping[str, Any], draft: Draft) -> None:
    if reason := ending.get("stop_reason"):
        draft.finish_reason = _FINISH_REASONS.get(reason, reason)
