"""A scripted reply as each provider would send it."""

import json
import uuid


def _pieces(text, size=7):
    return [text[start : start + size] for start in range(0, len(text), size)]


def _argument_text(arguments):
    return arguments if isinstance(arguments, str) else json.dumps(arguments)


def _new_id(prefix):
    return f"{prefix}_{uuid.uuid4().hex[:12]}"


class OpenAI:
    @staticmethod
    def error(fail):
        return {"error": {"message": fail.message, "type": "error", "param": None, "code": None}}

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
                "total_tokens": sum(say.usage),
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


class Anthropic:
    @staticmethod
    def error(fail):
        return {"type": "error", "error": {"type": "api_error", "message": fail.message}}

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
            "usage": {"input_tokens": say.usage[0], "output_tokens": say.usage[1]},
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
