"""OpenAI's Chat Completions format, which Gemini, DeepSeek, Ollama, vLLM and others also speak."""

import json
from collections.abc import Mapping
from typing import Any

from par_wire.models.causes import Cause
from par_wire.models.endpoints import Endpoint
from par_worker.model.draft import Draft, DraftCall
from par_worker.model.quirks import Quirks
from par_worker.model.schemas import is_closed, with_schema_instruction
from par_worker.model.types import CALL_FIELDS, MESSAGE_FIELDS, Message, Request

NAME, PATH = "Chat Completions", "/chat/completions"

_OF_OTHER_APIS = {"thinking_blocks", "content_blocks", "output_items"}
# Other servers' words for a reply that is whole, or that reached the limit.
_FINISH_REASONS = {
    **dict.fromkeys(("eos", "eos_token", "end_turn", "stop_sequence", "complete"), "stop"),
    **dict.fromkeys(("function_call", "tool_call", "tool_use"), "tool_calls"),
    **dict.fromkeys(("max_tokens", "model_length"), "length"),
    **{word: word for word in ("stop", "tool_calls", "length")},
}
_TEXT_FIELDS = ("text", "summary")  # Of the items in a list such as OpenRouter's reasoning_details.


def write_body(request: Request, endpoint: Endpoint, quirks: Quirks) -> dict[str, Any]:
    messages = request.messages
    body: dict[str, Any] = {"model": endpoint.model}
    if request.schema is not None:
        if native := quirks.allows(Cause.SCHEMA):
            shape = {"name": "reply", "schema": request.schema, "strict": is_closed(request.schema)}
            body["response_format"] = {"type": "json_schema", "json_schema": shape}
        # Other servers may ignore the field, or enforce it without showing it to the model.
        if not (native and endpoint.is_provider):
            messages = with_schema_instruction(messages, request.schema)
    left_out = _OF_OTHER_APIS | (
        quirks.refused_fields if quirks.replays else request.added_fields()
    )
    body["messages"] = [_without(message, left_out) for message in messages]
    if request.tools:
        body["tools"] = [{"type": "function", "function": tool} for tool in request.tools]
    if request.temperature is not None and quirks.allows(Cause.TEMPERATURE):
        body["temperature"] = request.temperature
    if request.stop and quirks.allows(Cause.STOP):
        body["stop"] = list(request.stop)
    if request.reasoning_effort and quirks.allows(Cause.REASONING_EFFORT):
        body["reasoning_effort"] = request.reasoning_effort
    if request.max_tokens is not None:
        body[quirks.limit_name] = quirks.limit(request.max_tokens)
    if request.stream:
        body["stream"] = True
        if quirks.allows(Cause.STREAM_OPTIONS):
            body["stream_options"] = {"include_usage": True}
    return body


def _without(message: Message, names: set[str]) -> dict[str, Any]:
    kept = {name: value for name, value in message.items() if name not in names}
    if calls := kept.get("tool_calls"):
        kept["tool_calls"] = [_without(call, names) for call in calls]
    return kept


def read_reply(reply: Mapping[str, Any], draft: Draft) -> None:
    choice = reply["choices"][0]
    message = choice["message"]
    calls = [{**call, "index": n} for n, call in enumerate(message.get("tool_calls") or ())]
    whole = {**choice, "delta": {**message, "tool_calls": calls}}
    read_event({**reply, "choices": [whole]}, draft)


def read_event(event: Mapping[str, Any], draft: Draft) -> str:
    """Adds one event of a stream to `draft`, and returns the new text."""
    draft.fingerprint = event.get("system_fingerprint") or draft.fingerprint
    if not event.get("choices"):
        return ""
    choice = event["choices"][0]
    if reason := choice.get("finish_reason"):
        draft.finish_reason = _FINISH_REASONS.get(reason.lower(), reason)
    delta = choice.get("delta") or {}
    for name in delta.keys() - MESSAGE_FIELDS - _OF_OTHER_APIS:
        if delta[name] not in (None, [], {}):
            draft.fields[name] = _extended(draft.fields.get(name), delta[name])
    for part in delta.get("tool_calls") or ():
        _read_call(part, draft.calls)
    content = delta.get("content") or delta.get("refusal") or ""
    text = content if isinstance(content, str) else "".join(p.get("text", "") for p in content)
    draft.pieces.append(text)
    return text


def _extended(before: Any, piece: Any) -> Any:
    """A field of the provider's own, after one more piece of it."""
    match before, piece:
        case str(), str():
            return before + piece
        case dict(), dict():
            return before | piece
        case [*earlier, {"index": index} as last], [{"index": same} as first, *later] if (
            index == same and last.get("type") == first.get("type")
        ):
            texts = {n: last[n] + first[n] for n in _TEXT_FIELDS if last.get(n) and first.get(n)}
            given = {name: value for name, value in first.items() if value}
            return [*earlier, last | given | texts, *later]
        case list(), list():
            return before + piece
    return piece


def _read_call(part: Mapping[str, Any], calls: list[DraftCall]) -> None:
    function = part.get("function") or {}
    given = function.get("arguments") or ""
    piece = DraftCall(
        part.get("id") or "",
        function.get("name") or "",
        given if isinstance(given, str) else json.dumps(given),
        part.get("index"),
        {name: part[name] for name in part.keys() - CALL_FIELDS if part[name] is not None},
    )
    if (call := _continued_call(piece, calls)) is None:
        calls.append(piece)
    else:
        call.id, call.name = call.id or piece.id, call.name or piece.name
        call.arguments += piece.arguments
        call.fields |= piece.fields


def _continued_call(piece: DraftCall, calls: list[DraftCall]) -> DraftCall | None:
    """The call that a piece belongs to, or None if it begins one.

    The index should say, but Gemini gives every call index 0 or none, and at times no id.
    """
    at_index = [call for call in calls if piece.index in (None, call.index)]
    with_id = [call for call in at_index if piece.id and call.id == piece.id]
    if not at_index:
        return None
    call = (with_id or at_index)[-1]
    if not (piece.name and call.name):
        return call
    if piece.name != call.name:
        return None
    if piece.id:
        return call if with_id else None
    return None if piece.arguments.strip() and _is_json(call.arguments) else call


def _is_json(text: str) -> bool:
    try:
        json.loads(text)
    except ValueError:
        return False
    return True
