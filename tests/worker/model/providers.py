"""Replies and refusals in the shapes that each provider sends, for the scripted server."""

import json

from tests.support.model_server import Fail, Raw


def events(*items):
    return Raw("".join(f"data: {json.dumps(item)}\n\n" for item in items), "text/event-stream")


def chat(request, *deltas, whole=None, reason="stop", **fields):
    """The deltas as a stream, or the `whole` message, whichever was asked for."""
    if not request.body.get("stream"):
        choice = {"message": {"role": "assistant", **(whole or deltas[0])}, "finish_reason": reason}
        return Raw(json.dumps({"choices": [choice], **fields}))
    chunks = [{"choices": [{"index": 0, "delta": {"role": "assistant", **d}}]} for d in deltas]
    return events(*chunks, {"choices": [{"delta": {}, "finish_reason": reason}], **fields})


def call(name=None, arguments="", **fields):
    given = arguments if isinstance(arguments, str) else json.dumps(arguments)
    return {"type": "function", "function": {"name": name, "arguments": given}, **fields}


def claude(request, blocks, reason="tool_use"):
    usage = {"input_tokens": 5, "output_tokens": 5}
    if not request.body.get("stream"):
        return Raw(json.dumps({"content": blocks, "stop_reason": reason, "usage": usage}))
    items = [{"type": "message_start", "message": {"content": [], "usage": usage}}]
    for index, block in enumerate(blocks):
        opening, deltas = _claude_pieces(block)
        items.append({"type": "content_block_start", "index": index, "content_block": opening})
        items += [{"type": "content_block_delta", "index": index, "delta": d} for d in deltas]
    return events(*items, {"type": "message_delta", "delta": {"stop_reason": reason}})


def _claude_pieces(block):
    match block:
        case {"type": "text", "text": text}:
            return {**block, "text": ""}, [{"type": "text_delta", "text": c} for c in text]
        case {"type": "thinking", "thinking": text, "signature": signature}:
            deltas = [{"type": "thinking_delta", "thinking": c} for c in text]
            signed = {"type": "signature_delta", "signature": signature}
            return {**block, "thinking": "", "signature": ""}, [*deltas, signed]
        case {"input": given}:
            deltas = [{"type": "input_json_delta", "partial_json": c} for c in json.dumps(given)]
            return {**block, "input": {}}, deltas
    return block, []


def thinking(text, signature="signed"):
    return {"type": "thinking", "thinking": text, "signature": signature}


def tool_use(id, name="read", **arguments):
    return {"type": "tool_use", "id": id, "name": name, "input": arguments}


def response(request, output, status="completed", **fields):
    whole = {"status": status, "output": output, "error": None, **fields}
    if not request.body.get("stream"):
        return Raw(json.dumps(whole))
    return events({"type": f"response.{status}", "response": whole})


GEMINI_SIGNATURE = {"google": {"thought_signature": "EjQKMg=="}}
TOOLS_NEED_RESPONSES = Fail(
    400,
    "Function tools with reasoning_effort are not supported for gpt-5.6 in /v1/chat/completions. "
    "To use function tools, use /v1/responses or set reasoning_effort to 'none'.",
    param="reasoning_effort",
)
CLAUDE_BAD_SIGNATURE = Fail(
    400,
    "messages.1.content.0: Invalid `signature` in `thinking` block. The block is bound to a "
    "different conversation.",
    code="invalid_request_error",
)
LIMITS_TOO_LARGE = {
    "vllm": Fail(
        400,
        "This model's maximum context length is 8192 tokens. However, you requested 8000 output "
        "tokens and your prompt contains 900 input tokens.",
        param="input_tokens",
    ),
    "vllm, context last": Fail(
        400, "You requested 8000 output tokens. The model's context length is only 8192 tokens."
    ),
    "earlier vllm": Fail(
        400,
        "This model's maximum context length is 6048 tokens. However, you requested 8568 tokens "
        "(568 in the messages, 8000 in the completion).",
    ),
    "a code alone": Fail(400, "Nein.", code="integer_above_max_value", param="max_tokens"),
}
