"""A scripted reply as each provider would send it."""

import base64
import json
import struct
import uuid


def _pieces(text, size=7):
    return [text[start : start + size] for start in range(0, len(text), size)]


def _argument_text(arguments):
    return arguments if isinstance(arguments, str) else json.dumps(arguments)


def _new_id(prefix):
    return f"{prefix}_{uuid.uuid4().hex[:12]}"


def _cache_details(say):
    return {"cached_tokens": say.cached[0], "cache_write_tokens": say.cached[1]}


class OpenAI:
    @staticmethod
    def error(fail):
        named = {"param": fail.param, "code": fail.code}
        return {"error": {"message": fail.message, "type": "error", **named}}

    @staticmethod
    def models(names):
        listed = [{"id": n, "object": "model", "created": 0, "owned_by": "tests"} for n in names]
        return {"object": "list", "data": listed}

    @staticmethod
    def reply(say, body):
        message = {"role": "assistant", "content": say.text or None}
        if say.tool_calls:
            message["tool_calls"] = [
                {
                    "id": _new_id("call"),
                    "type": "function",
                    "function": {"name": name, "arguments": _argument_text(arguments)},
                }
                for name, arguments in say.tool_calls
            ]
        reason = "length" if say.cut_off else "tool_calls" if say.tool_calls else "stop"
        return {
            "id": _new_id("chatcmpl"),
            "object": "chat.completion",
            "created": 0,
            "model": body["model"],
            "choices": [{"index": 0, "message": message, "finish_reason": reason}],
            "usage": {
                "prompt_tokens": say.usage[0],
                "completion_tokens": say.usage[1],
                "total_tokens": say.total or sum(say.usage),
                "prompt_tokens_details": _cache_details(say),
            },
        }

    @classmethod
    def events(cls, say, body):
        whole = cls.reply(say, body)
        choice = whole["choices"][0]

        def event(choices, usage=None):
            chunk = {**whole, "object": "chat.completion.chunk", "choices": choices, "usage": usage}
            return f"data: {json.dumps(chunk)}\n\n"

        def delta(finish_reason=None, **fields):
            return event([{"index": 0, "delta": fields, "finish_reason": finish_reason}])

        yield delta(role="assistant", content="")
        for piece in _pieces(say.text):
            yield delta(content=piece)
        for index, call in enumerate(choice["message"].get("tool_calls", ())):
            opening = {**call["function"], "arguments": ""}
            yield delta(tool_calls=[{**call, "index": index, "function": opening}])
            for piece in _pieces(call["function"]["arguments"]):
                yield delta(tool_calls=[{"index": index, "function": {"arguments": piece}}])
        if say.broken:
            return
        yield delta(choice["finish_reason"])
        if body.get("stream_options", {}).get("include_usage"):
            yield event([], whole["usage"])
        yield "data: [DONE]\n\n"


class Responses:
    error = OpenAI.error

    @staticmethod
    def reply(say, body):
        part = {"type": "output_text", "text": say.text, "annotations": [], "logprobs": []}
        message = {"type": "message", "id": _new_id("msg"), "role": "assistant", "content": [part]}
        calls = [
            {
                "type": "function_call",
                "id": _new_id("fc"),
                "call_id": _new_id("call"),
                "name": name,
                "arguments": _argument_text(arguments),
            }
            for name, arguments in say.tool_calls
        ]
        status = "incomplete" if say.cut_off else "completed"
        return {
            "id": _new_id("resp"),
            "object": "response",
            "created_at": 0,
            "model": body["model"],
            "status": status,
            "error": None,
            "incomplete_details": {"reason": "max_output_tokens"} if say.cut_off else None,
            "output": [{**item, "status": status} for item in [message] * bool(say.text) + calls],
            "parallel_tool_calls": True,
            "tool_choice": "auto",
            "tools": [],
            "usage": {
                "input_tokens": say.usage[0],
                "input_tokens_details": _cache_details(say),
                "output_tokens": say.usage[1],
                "output_tokens_details": {"reasoning_tokens": 0},
                "total_tokens": say.total or sum(say.usage),
            },
        }

    @classmethod
    def events(cls, say, body):
        for number, (kind, fields) in enumerate(cls._steps(say, cls.reply(say, body))):
            event = {"type": f"response.{kind}", "sequence_number": number, **fields}
            yield f"event: {event['type']}\ndata: {json.dumps(event)}\n\n"

    @staticmethod
    def _steps(say, whole):
        opening = {**whole, "status": "in_progress", "output": [], "usage": None}
        yield "created", {"response": opening}
        for index, item in enumerate(whole["output"]):
            at = {"output_index": index, "item_id": item["id"]}
            empty = {"content": []} if item["type"] == "message" else {"arguments": ""}
            yield "output_item.added", {"output_index": index, "item": {**item, **empty}}
            if item["type"] == "message":
                part, at = item["content"][0], {**at, "content_index": 0}
                yield "content_part.added", {**at, "part": {**part, "text": ""}}
                for piece in _pieces(part["text"]):
                    yield "output_text.delta", {**at, "delta": piece, "logprobs": []}
                yield "output_text.done", {**at, "text": part["text"], "logprobs": []}
                yield "content_part.done", {**at, "part": part}
            else:
                for piece in _pieces(item["arguments"]):
                    yield "function_call_arguments.delta", {**at, "delta": piece}
                yield "function_call_arguments.done", {**at, "arguments": item["arguments"]}
            yield "output_item.done", {"output_index": index, "item": item}
        if not say.broken:
            yield whole["status"], {"response": whole}


class Embeddings:
    error = OpenAI.error

    @staticmethod
    def reply(say, body):
        """Each input's vector is [its length, 0.5, -1]."""
        given = body["input"]
        inputs = [given] if isinstance(given, str) or isinstance(given[0], int) else given
        vectors = [[float(len(item)), 0.5, -1.0] for item in inputs]
        if body.get("encoding_format") == "base64":
            vectors = [base64.b64encode(struct.pack("<3f", *v)).decode() for v in vectors]
        data = [{"object": "embedding", "index": n, "embedding": v} for n, v in enumerate(vectors)]
        usage = {"prompt_tokens": say.usage[0], "total_tokens": say.usage[0]}
        return {"object": "list", "model": body["model"], "data": data, "usage": usage}


class Anthropic:
    @staticmethod
    def error(fail):
        error = {"type": fail.code or "api_error", "message": fail.message}
        return {"type": "error", "error": error}

    @staticmethod
    def models(names):
        made = "2025-01-01T00:00:00Z"
        listed = [{"type": "model", "id": n, "display_name": n, "created_at": made} for n in names]
        return {"data": listed, "has_more": False, "first_id": names[0], "last_id": names[-1]}

    @staticmethod
    def reply(say, body):
        text = [{"type": "text", "text": say.text}] if say.text else []
        calls = [
            {"type": "tool_use", "id": _new_id("toolu"), "name": name, "input": arguments}
            for name, arguments in say.tool_calls
        ]
        return {
            "id": _new_id("msg"),
            "type": "message",
            "role": "assistant",
            "model": body["model"],
            "content": text + calls,
            "stop_reason": "max_tokens" if say.cut_off else "tool_use" if calls else "end_turn",
            "stop_sequence": None,
            "usage": {
                "input_tokens": say.usage[0] - sum(say.cached),
                "cache_read_input_tokens": say.cached[0],
                "cache_creation_input_tokens": say.cached[1],
                "output_tokens": say.usage[1],
            },
        }

    @classmethod
    def events(cls, say, body):
        whole = cls.reply(say, body)

        def event(kind, **fields):
            return f"event: {kind}\ndata: {json.dumps({'type': kind, **fields})}\n\n"

        usage = {**whole["usage"], "output_tokens": 1}
        opening = {**whole, "content": [], "stop_reason": None, "usage": usage}
        yield event("message_start", message=opening)
        yield event("ping")
        for index, block in enumerate(whole["content"]):
            if block["type"] == "text":
                empty = {**block, "text": ""}
                deltas = [{"type": "text_delta", "text": p} for p in _pieces(block["text"])]
            else:
                empty = {**block, "input": {}}
                pieces = _pieces(_argument_text(block["input"]))
                deltas = [{"type": "input_json_delta", "partial_json": p} for p in pieces]
            yield event("content_block_start", index=index, content_block=empty)
            for delta in deltas:
                yield event("content_block_delta", index=index, delta=delta)
            yield event("content_block_stop", index=index)
        if say.broken:
            return
        ending = {"stop_reason": whole["stop_reason"], "stop_sequence": None}
        yield event("message_delta", delta=ending, usage={"output_tokens": say.usage[1]})
        yield event("message_stop")


BY_PATH = {
    "completions": OpenAI,
    "responses": Responses,
    "embeddings": Embeddings,
    "messages": Anthropic,
}
