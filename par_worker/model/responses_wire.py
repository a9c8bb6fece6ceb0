"""OpenAI's Responses format, translated from and to OpenAI-style chat messages."""

import json
from collections.abc import Mapping
from typing import Any

from par_wire.models.causes import Cause
from par_wire.models.endpoints import Endpoint
from par_worker.model.draft import Draft, DraftCall
from par_worker.model.quirks import Quirks
from par_worker.model.schemas import is_closed, with_schema_instruction
from par_worker.model.types import Message, Request

NAME, PATH = "Responses", "/responses"
Item = dict[str, Any]

_FINISH_REASONS = {"completed": "stop", "max_output_tokens": "length", "failed": "error"}


def write_body(request: Request, endpoint: Endpoint, quirks: Quirks) -> dict[str, Any]:
    messages = request.messages
    # The provider keeps nothing, so the reasoning travels in the messages.
    body: dict[str, Any] = {"model": endpoint.model, "store": False}
    if request.schema is not None:
        if native := quirks.allows(Cause.SCHEMA):
            shape = {"name": "reply", "schema": request.schema, "strict": is_closed(request.schema)}
            body["text"] = {"format": {"type": "json_schema", **shape}}
        if not (native and endpoint.is_provider):
            messages = with_schema_instruction(messages, request.schema)
    body["input"] = [item for message in messages for item in _items(message, quirks)]
    if request.tools:
        body["tools"] = [
            {
                "type": "function",
                "name": tool["name"],
                "description": tool.get("description", ""),
                "parameters": tool.get("parameters") or {"type": "object", "properties": {}},
                "strict": tool.get("strict", False),  # This API's default makes every field needed.
            }
            for tool in request.tools
        ]
    if request.temperature is not None and quirks.allows(Cause.TEMPERATURE):
        body["temperature"] = request.temperature
    if request.reasoning_effort and quirks.allows(Cause.REASONING_EFFORT):
        body["reasoning"] = {"effort": request.reasoning_effort}
    if request.max_tokens is not None:
        body["max_output_tokens"] = quirks.limit(request.max_tokens)
    if request.stream:
        body["stream"] = True
    return body


def _items(message: Message, quirks: Quirks) -> list[Item]:
    if quirks.replays and (original := message.get("output_items")):
        said = Draft()
        _read_output(original, said)
        if said.matches(message):
            return list(original)
    content = message.get("content") or ""
    if not isinstance(content, str):
        content = [_part(part, message["role"]) for part in content]
    if message["role"] == "tool":
        call_id = message["tool_call_id"]
        return [{"type": "function_call_output", "call_id": call_id, "output": content}]
    calls = [_function_call(call) for call in message.get("tool_calls") or ()]
    return (
        [{"role": message["role"], "content": content}, *calls] if content or not calls else calls
    )


def _function_call(call: Mapping[str, Any]) -> Item:
    name, given = call["function"]["name"], call["function"].get("arguments") or "{}"
    arguments = given if isinstance(given, str) else json.dumps(given)
    return {"type": "function_call", "call_id": call["id"], "name": name, "arguments": arguments}


def _part(part: Item, role: str) -> Item:
    match part:
        case {"type": "text", "text": text}:
            return {"type": "output_text" if role == "assistant" else "input_text", "text": text}
        case {"type": "image_url", "image_url": {"url": url} as image}:
            return {"type": "input_image", "image_url": url, "detail": image.get("detail", "auto")}
        case {"type": "file", "file": file}:
            return {"type": "input_file", **file}
    return part


def read_reply(reply: Mapping[str, Any], draft: Draft) -> None:
    _read_output(reply["output"], draft)
    _read_ending(reply, draft)


def read_event(event: Mapping[str, Any], draft: Draft) -> str:
    """Adds one event of a stream to `draft`, and returns the new text."""
    match event["type"]:
        case "response.output_text.delta" | "response.refusal.delta":
            draft.pieces.append(str(event["delta"]))
            return draft.pieces[-1]
        case "response.output_item.done":
            draft.blocks[event["output_index"]] = event["item"]
        case "response.completed" | "response.incomplete" | "response.failed":
            streamed = "".join(draft.pieces)
            items = event["response"].get("output") or list(draft.blocks.values())
            _read_output(items, draft)
            draft.pieces = [streamed] if streamed else draft.pieces
            _read_ending(event["response"], draft)
            return "" if streamed else "".join(draft.pieces)
    return ""


def _read_output(items: list[Item], draft: Draft) -> None:
    draft.fields["output_items"] = items
    for item in items:
        if item["type"] == "message":
            draft.pieces += [p.get("text") or p.get("refusal") or "" for p in item["content"]]
        elif item["type"] == "function_call":
            draft.calls.append(DraftCall(item["call_id"], item["name"], item["arguments"]))


def _read_ending(response: Mapping[str, Any], draft: Draft) -> None:
    reason = (response.get("incomplete_details") or {}).get("reason") or response["status"]
    draft.finish_reason = _FINISH_REASONS.get(reason, reason)
