"""Sends what a chat export gives as one completion, or as a stream of chunks."""

import asyncio
import json
import time
from typing import Any

from starlette.types import Scope, Send

from par_supervisor.bodies.memory import Lease
from par_supervisor.bodies.offload import offload
from par_supervisor.bodies.transfer import send_pieces
from par_supervisor.core.meters import Meter
from par_supervisor.features.protocols.openai.outputs import read_output
from par_supervisor.features.protocols.openai.request import Asked
from par_supervisor.gateway.proxy import BETWEEN_EVENTS
from par_wire.errors import AgentError, result_too_large
from par_wire.http.events import EVENT_STREAM
from par_wire.http.messages import JSON

_KEEP_ALIVE = 15.0
_STREAM_HEADERS = [EVENT_STREAM, (b"cache-control", b"no-cache"), (b"x-accel-buffering", b"no")]


class Reply:
    """Give it each output with `add`, then call `finish`."""

    def __init__(self, asked: Asked, scope: Scope, send: Send, lease: Lease, limit: int) -> None:
        self.meter = Meter()  # For an export that reports no usage.
        self._tokens: tuple[int, int] | None = None
        self._asked = asked
        self._state = scope["state"]
        self._send = send
        self._lease = lease
        self._limit = limit
        self._named = b"x-request-id", self._state["request_id"].encode()
        self._facts: dict[str, Any] = {
            "id": f"chatcmpl-{self._state['request_id']}",
            "object": "chat.completion.chunk" if asked.stream else "chat.completion",
            "created": int(time.time()),
            "model": asked.model,
        }
        if asked.stream and asked.include_usage:
            self._facts["usage"] = None  # In every chunk but the last.
        self._finish_reason = "stop"
        self._has_text = self._lacks_text = self._has_begun = False
        self._size = 0
        self._held: list[bytes] = []
        self._sending = asyncio.Lock()

    async def add(self, data: bytes) -> None:
        output = await offload(read_output, data)
        self._tokens = output.tokens or self._tokens
        self._finish_reason = output.finish_reason or self._finish_reason
        if output.text is None:
            self._lacks_text = True
            return
        self._has_text = True
        if not output.text:
            return
        if self._asked.stream:
            if not (output.is_whole and self._size):
                self._size += len(output.text)
                await self._send_event(self._with_text({"delta": {"content": ""}}, [output.text]))
            return
        if output.is_whole:
            self._held, self._size = [], 0
        self._held.append(output.text)
        self._size += len(output.text)
        if self._size > self._limit:
            raise result_too_large(self._limit)
        await self._lease.cover(self._size)

    async def keep_alive(self) -> None:
        """Sends comments in a stream, so that no proxy or client gives up on a slow agent."""
        while self._asked.stream:
            await asyncio.sleep(_KEEP_ALIVE)
            async with self._sending:
                await self._begin()
                await self._send_part(b": waiting\n\n")

    async def finish(self) -> None:
        if self._lacks_text and not self._has_text:
            fix = "Its `chat` export must return or yield text, or objects with `text`."
            raise AgentError("no_text", f"{self._asked.model} answered with no text. {fix}", 502)
        used, made = self._tokens or (self.meter.input_tokens, self.meter.output_tokens)
        usage = {"prompt_tokens": used, "completion_tokens": made, "total_tokens": used + made}
        if self._asked.stream:
            await self._send_event([self._json({"delta": {}}, self._finish_reason)])
            if self._asked.include_usage:
                last = self._facts | {"choices": [], "usage": usage}
                await self._send_event([json.dumps(last).encode()])
            await self._send({"type": "http.response.body", "body": b"data: [DONE]\n\n"})
            return
        choice = {"message": {"role": "assistant", "refusal": None, "content": ""}}
        pieces = self._with_text(choice, self._held, self._finish_reason, usage=usage)
        headers = [JSON, (b"content-length", b"%d" % sum(map(len, pieces))), self._named]
        await self._send({"type": "http.response.start", "status": 200, "headers": headers})
        await send_pieces(self._send, pieces, False, self._lease)

    def _json(self, choice: dict[str, Any], reason: str | None = None, **more: Any) -> bytes:
        choices = [{"index": 0, "finish_reason": reason, "logprobs": None, **choice}]
        return json.dumps({**self._facts, **more, "choices": choices}).encode()

    def _with_text(
        self, choice: dict[str, Any], text: list[bytes], reason: str | None = None, **more: Any
    ) -> list[bytes]:
        """The document in pieces, with the text put into its last string, which is empty."""
        start, quote, end = self._json(choice, reason, **more).rpartition(b'"')
        return [start, *text, quote + end]

    async def _send_event(self, pieces: list[bytes]) -> None:
        async with self._sending:
            await self._begin()
            await self._send_part(b"".join([b"data: ", *pieces, b"\n\n"]))

    async def _begin(self) -> None:
        """Put off until there is something to send, so that an early error has its own status."""
        if not self._has_begun:
            headers = [*_STREAM_HEADERS, self._named]
            await self._send({"type": "http.response.start", "status": 200, "headers": headers})
            self._has_begun = self._state[BETWEEN_EVENTS] = True
            first = self._json({"delta": {"role": "assistant", "content": ""}})
            await self._send_part(b"data: %s\n\n" % first)

    async def _send_part(self, part: bytes) -> None:
        await self._send({"type": "http.response.body", "body": part, "more_body": True})
