"""OpenAI's Chat Completions format, which Ollama, vLLM and llama.cpp also speak."""

import json
from collections.abc import Mapping
from typing import Any

from par_wire.models.endpoints import Endpoint
from par_worker.model.draft import Draft, DraftCall
from par_worker.model.quirks import Quirks
from par_worker.model.schemas import is_closed, with_schema_instruction
from par_worker.model.types import Request


def write_body(request: Request, endpoint: Endpoint, quirks: Quirks) -> dict[str, Any]:
    messages = request.messages
    body: dict[str, Any] = {"model": endpoint.model}
    if request.schema is not None:
        described = {"name": "reply", "schema": request.schema, "strict": is_closed(request.schema)}
        body["response_format"] = {"type": "json_schema", "json_schema": described}
        # Other servers may ignore the field, or enforce it without showing it to the model.
        if not endpoint.is_provider or "response_format" in quirks.refused:
            messages = with_schema_instruction(messages, request.schema)
    body["messages"] = [
        {key: value for key, value in message.items() if key != "thinking_blocks"}
        for message in messages
    ]
    if request.tools:
        body["tools"] = [{"type": "function", "function": tool} for tool in request.tools]
    if request.temperature is not None:
        body["temperature"] = request.temperature
    if request.stop:
        body["stop"] = list(request.stop)
    if request.stream:
        body |= {"stream": True, "stream_options": {"include_usage": True}}
    body = {name: value for name, value in body.items() if name not in quirks.refused}
    if request.max_tokens is not None:
        body[quirks.limit_name] = quirks.limit(request.max_tokens)
    return body


def read_reply(reply: Mapping[str, Any], draft: Draft) -> None:
    choice = reply["choices"][0]
    message = choice["message"]
    calls = [{**call, "index": n} for n, call in enumerate(message.get("tool_calls") or ())]
    whole = {**choice, "delta": {**message, "tool_calls": calls}}
    read_event({**reply, "choices": [whole]}, draft)


def read_event(event: Mapping[str, Any], draft: Draft) -> str:
    """Adds one event of a stream to `draft`, and returns the new text."""
    draft.counts.read(event)
    if not event.get("choices"):
        return ""
    choice = event["choices"][0]
    draft.finish_reason = choice.get("finish_reason") or draft.finish_reason
    delta = choice.get("delta") or {}
    for part in delta.get("tool_calls") or ():
        _read_call(part, draft)
    content = delta.get("content") or delta.get("refusal") or ""
    text = content if isinstance(content, str) else "".join(p.get("text", "") for p in content)
    draft.pieces.append(text)
    return text


def _read_call(part: Mapping[str, Any], draft: Draft) -> None:
    index = part.get("index")
    call = draft.calls.setdefault(part.get("id") if index is None else index, DraftCall())
    function = part.get("function") or {}
    call.id = part.get("id") or call.id
    call.name = function.get("name") or call.name
    arguments = function.get("arguments") or ""
    call.arguments += arguments if isinstance(arguments, str) else json.dumps(arguments)
