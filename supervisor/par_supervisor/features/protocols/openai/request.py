"""Reads a request for a chat completion, and makes the export's input of it.

A large body is read in a helper process, so these take and give only bytes and small values.
"""

import json
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, Field, ValidationError

from par_wire.errors import AgentError
from par_wire.validation import describe_problems

# An export gets each of these if it has a parameter of that name.
_OPTIONS = ("temperature", "top_p", "max_tokens", "stop", "seed", "user", "response_format")


class _Part(BaseModel):
    type: str
    text: str | None = None


class _Message(BaseModel):
    role: str
    content: str | list[_Part] | None = None

    @property
    def text(self) -> str:
        if isinstance(self.content, list):
            return "\n".join(part.text or "" for part in self.content if part.type == "text")
        return self.content or ""


class _StreamOptions(BaseModel):
    include_usage: bool | None = None


class _Request(BaseModel):
    model: str = Field(max_length=200)
    messages: list[_Message] = Field(min_length=1)
    stream: bool | None = None
    stream_options: _StreamOptions | None = None
    n: int | None = None
    tool_choice: Any = None


@dataclass(frozen=True)
class Asked:
    model: str
    stream: bool
    include_usage: bool


def read_options(body: bytes) -> Asked:
    request = _parse(body)
    if request.n not in (None, 1):
        raise _invalid("n", "An agent gives one answer. Leave out `n`, or send several requests.")
    if _demands_a_call(request.tool_choice):
        raise _invalid("tool_choice", "An agent calls no tools of yours. Leave out `tool_choice`.")
    usage = request.stream_options and request.stream_options.include_usage
    return Asked(request.model, bool(request.stream), bool(usage))


def export_input(body: bytes, parameters: Collection[str]) -> bytes:
    """The input of an export that has these parameters."""
    messages, fields = _parse(body).messages, json.loads(body)
    if fields.get("max_completion_tokens") is not None:
        fields["max_tokens"] = fields["max_completion_tokens"]
    offered = {name: fields[name] for name in _OPTIONS if fields.get(name) is not None}
    offered["messages"] = fields["messages"]
    if "message" in parameters:
        offered |= _as_turns(messages, text_only="messages" not in parameters)
    if system := [each.text for each in messages if each.role in ("system", "developer")]:
        offered["system"] = "\n\n".join(system)
    return json.dumps({name: it for name, it in offered.items() if name in parameters}).encode()


def _demands_a_call(tool_choice: Any) -> bool:
    match tool_choice:
        case None | "auto" | "none" | {"allowed_tools": {"mode": "auto"}}:
            return False
    return True


def _as_turns(messages: list[_Message], text_only: bool) -> dict[str, Any]:
    turns = [each for each in messages if each.role in ("user", "assistant")]
    while turns and turns[-1].role != "user":
        turns.pop()
    if not turns:
        if text_only:
            raise _invalid("messages", "This agent answers a user. Add a message with that role.")
        return {}
    *earlier, last = turns
    parts = last.content if isinstance(last.content, list) else []
    if text_only and any(part.type != "text" for part in parts):
        raise _invalid("messages", "This agent takes only text. Leave out images, audio and files.")
    history = [{"role": each.role, "content": each.text} for each in earlier if each.text]
    return {"message": last.text, "conversation_history": history}


def _parse(body: bytes) -> _Request:
    try:
        return _Request.model_validate_json(body)
    except ValidationError as error:
        problems = error.errors()[:10]
        if problems[0]["type"] == "json_invalid":
            message = "The body is not valid JSON. Send one JSON object."
            raise AgentError("malformed_json", message) from None
        field = str(problems[0]["loc"][0]) if problems[0]["loc"] else None
        described = "; ".join(describe_problems(problems)).replace(".list[_Part]", "")
        raise _invalid(field, f"Invalid input. {described}.") from None


def _invalid(field: str | None, message: str) -> AgentError:
    return AgentError("invalid_request", message, 400, {"param": field})
