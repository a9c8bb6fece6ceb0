"""Reads a reply as it passes, for its usage and its end."""

import json
import re
from typing import Any

from par_supervisor.features.models.gateway.request import EMBEDDINGS, ModelRequest
from par_wire.models.counts import Counts, estimate_tokens, tokens_in
from par_wire.models.endpoints import Endpoint
from par_wire.models.messages import Spent

_EVENT_END = re.compile(rb"\n\n|\r\n\r\n|\r\r")
_LAST_EVENTS = ("message_stop", "response.completed", "response.incomplete", "response.failed")
# The fields that hold what the model wrote, or lead to it, in any of the APIs.
_WRITTEN = {
    *("choices", "message", "delta", "output", "content", "text", "refusal", "summary"),
    *("thinking", "reasoning", "reasoning_content"),
    *("tool_calls", "function", "function_call", "arguments", "partial_json"),
}
_LARGEST_KEPT = 2**20


class ReplyReader:
    def __init__(self, request: ModelRequest) -> None:
        self.counts = Counts()
        self.hides_usage = False
        self.finished = False
        self.error: object = None  # What a stream reported after its 200.
        self._request = request
        self._unfinished = bytearray()
        self._written: list[str] = []
        self._unread = 0  # Bytes in no known format.
        self._whole = b""

    def read_whole(self, body: bytes) -> None:
        self.finished, self._whole = True, body
        try:
            is_vectors = self._request.api is EMBEDDINGS
            answer = _usage_at_end(body) if is_vectors else json.loads(_text(body))
            self.counts.read(answer)
            if not self.counts.output_tokens:
                _collect(answer, self._written)
        except (ValueError, RecursionError):
            self._unread = 0 if self._request.api is EMBEDDINGS else len(body)

    def read_stream(self, data: bytes, is_last: bool) -> bytes:
        """Returns the events that are now whole, less a count that the client didn't ask for."""
        start = max(len(self._unfinished) - 3, 0)
        self._unfinished += data
        ends = [found.end() for found in _EVENT_END.finditer(self._unfinished, start)]
        if is_last:
            ends.append(len(self._unfinished))
        if not ends:
            return b""
        whole = bytes(self._unfinished[: ends[-1]])
        del self._unfinished[: ends[-1]]
        events = (whole[begin:end] for begin, end in zip([0, *ends], ends, strict=False))
        return b"".join([event for event in events if self._read_event(event)])

    @property
    def has_output(self) -> bool:
        return any(self._written)

    @property
    def unfinished_size(self) -> int:
        return len(self._unfinished)

    def _read_event(self, event: bytes) -> bool:
        """Whether the client is to get it."""
        data = b"\n".join([line[5:] for line in event.splitlines() if line.startswith(b"data:")])
        try:
            answer = json.loads(_text(data))
        except (ValueError, RecursionError):
            if data.strip() == b"[DONE]":
                self.finished = True
            else:
                self._unread += len(data)
            return True
        if not isinstance(answer, dict):
            return True
        self.counts.read(answer)
        _collect(answer.get("choices") or answer.get("delta"), self._written)
        self.finished |= answer.get("type") in _LAST_EVENTS
        if answer.get("error") or answer.get("type") in ("error", "response.failed"):
            # A failed response also repeats the request's instructions, which must not be recorded.
            response = answer.get("response")
            self.error = {"error": response.get("error")} if isinstance(response, dict) else answer
        return not (self.hides_usage and answer.get("usage") and not answer.get("choices"))

    def spent(self, endpoint: Endpoint) -> tuple[Spent, bool]:
        """The server's counts, or estimates where it gave none; and whether any is an estimate."""
        counts = Counts(**vars(self.counts))
        counts.input_tokens = counts.input_tokens or self._request.prompt_tokens
        if not counts.output_tokens:
            written = estimate_tokens("".join(self._written)) + tokens_in(self._unread)
            counts.output_tokens = written
        tokens = counts.input_tokens, counts.output_tokens, counts.cached_tokens
        return Spent(*tokens, endpoint.cost(counts)), counts != self.counts

    def prompts(self) -> bytes:
        """The request and the reply as JSON. Of a stream, the reply is the text that it carried."""
        reply = _kept(self._whole) if self._whole else "".join(self._written)[:_LARGEST_KEPT]
        return json.dumps({"request": _kept(self._request.body), "reply": reply}).encode()


def _text(data: bytes) -> str:
    return data.decode(errors="replace").removeprefix("\ufeff")


def _kept(body: bytes) -> Any:
    """Its value, or else its beginning as text."""
    text = _text(body[:_LARGEST_KEPT])
    try:
        value = json.loads(text)
        json.dumps(value, allow_nan=False)
        return value
    except (ValueError, RecursionError):
        return text


def _usage_at_end(body: bytes) -> dict[str, Any]:
    """Skips the vectors, which take long to parse."""
    after = body[body.rindex(b'"usage"') :].partition(b":")[2][:4096]
    return {"usage": json.JSONDecoder().raw_decode(_text(after).lstrip())[0]}


def _collect(value: object, written: list[str]) -> None:
    if isinstance(value, str):
        written.append(value)
    elif isinstance(value, list):
        for item in value:
            _collect(item, written)
    elif isinstance(value, dict):
        for name, item in value.items():
            if name in _WRITTEN:
                _collect(item, written)
            elif name == "input" and item:  # The arguments of one of Anthropic's tool calls.
                written.append(json.dumps(item))
