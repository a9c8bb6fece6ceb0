"""One attempt at one endpoint: hold, send, pass the reply on, and settle."""

import asyncio
import itertools

from par_supervisor.features.models.gateway import client
from par_supervisor.features.models.gateway.answer import (
    LARGEST_REPLY,
    Answer,
    hide_secrets,
    is_compressed,
    passed_headers,
)
from par_supervisor.features.models.gateway.call import Call
from par_supervisor.features.models.gateway.changes import Changes
from par_supervisor.features.models.gateway.reply import ReplyReader
from par_supervisor.features.models.gateway.request import EMBEDDINGS, ModelRequest
from par_wire.counters import CALLER_LEFT
from par_wire.http.messages import Headers
from par_wire.http.upstream_connection import Broken, UpstreamConnection
from par_wire.models.causes import Cause, causes_of
from par_wire.models.endpoints import Endpoint
from par_wire.models.failures import Failure, broken_off, error_message, silent
from par_wire.models.messages import LONGEST_WAIT, Ask, Hold, Outcome, Settle, Spent

_ids = itertools.count()
# The link closes if too much queues on it, so prompts go one at a time.
_sending_prompts = asyncio.Lock()


def hold_for(call: Call, request: ModelRequest, endpoint: Endpoint | None) -> Hold:
    ask = Ask(
        endpoint.model if endpoint else request.model,
        request.prompt_tokens,
        request.output,
        request.least_output,
        request.replies,
        endpoint.price.highest() if endpoint and endpoint.price else None,
        min(LONGEST_WAIT, call.remaining / 2),
    )
    url = endpoint.url if endpoint else ""
    return Hold(
        str(next(_ids)), call.key, url, "embeddings" if request.api is EMBEDDINGS else "chat", ask
    )


class Attempt:
    def __init__(self, call: Call, request: ModelRequest, endpoint: Endpoint) -> None:
        self.error_answer: Answer | None = None
        self._call = call
        self._request = request
        self._endpoint = endpoint
        self._silence = call.client.settings.timeout
        self._hold = hold_for(call, request, endpoint)
        self._reader = ReplyReader(request)
        self._is_held = False
        self._may_have_run = False

    async def run(self) -> None:
        """Raises Failure, or an AgentError if it is refused."""
        call = self._call
        try:
            self._is_held = not self._request.api.is_free
            limit = await call.link.ask(self._hold) if self._is_held else None
            await self._exchange(Changes(self._request, self._endpoint, limit))
        except Failure as failure:
            self._may_have_run = failure.may_have_run
            await self._settle(failure.shown_status, failure.message)
            raise
        except asyncio.CancelledError:
            if call.refusal:
                await self._settle(call.refusal.status, call.refusal.message)
            await self._settle(CALLER_LEFT, "the client left")
            raise
        finally:
            await self._settle(500, "the gateway failed")

    async def _exchange(self, changes: Changes) -> None:
        call, endpoint = self._call, self._endpoint
        path = f"{self._request.api.path}?{call.query}"
        while True:
            self._may_have_run = True
            reply = await client.send(endpoint, path, call.headers, changes.body(), self._silence)
            try:
                if reply.status < 300:
                    self._reader.hides_usage = changes.asks_usage
                    return await self._pass_on(reply)
                self._may_have_run = False
                answer = await Answer.read(endpoint, reply, self._silence)
            finally:
                reply.release()
            if not changes.adapt(answer):
                self.error_answer = answer if answer.may_be_shown else None
                raise answer.failure(endpoint)

    async def _pass_on(self, reply: UpstreamConnection) -> None:
        headers = dict(reply.headers)
        if is_compressed(reply):
            raise Failure("the server compressed its reply unasked", may_have_run=True)
        start = await self._read(reply)
        is_labelled = headers.get(b"content-type", b"").startswith(b"text/event-stream")
        if is_labelled or (self._request.stream and not start.lstrip().startswith(b"{")):
            await self._stream(reply, start)
            return
        answer = await Answer.read(self._endpoint, reply, self._silence, start)
        self._reader.read_whole(answer.body)
        await self._settle(answer.status)  # First, so that the client's next request counts it.
        self._call.reply_began = True
        await answer.send(self._call.send)

    async def _stream(self, reply: UpstreamConnection, data: bytes) -> None:
        reader, headers = self._reader, passed_headers(self._endpoint, reply)
        while True:
            is_last = reply.complete
            events = hide_secrets(self._endpoint, reader.read_stream(data, is_last))
            problem = error_message(self._endpoint, reader.error) if reader.error else None
            is_unseen = not (self._call.reply_began or reader.has_output)
            # No retry mends a prompt that is too long, so the client gets that error as it came.
            if (
                problem
                and is_unseen
                and Cause.PROMPT_TOO_LONG not in causes_of(reader.error, problem)
            ):
                raise broken_off(problem)
            if reader.unfinished_size > LARGEST_REPLY:
                raise broken_off("an event has no end")
            if reader.finished or is_last:
                await self._settle(502 if problem else reply.status, problem)
            if events or is_last:
                await self._send_events(reply.status, headers, events, is_last)
            if is_last:
                return
            data = await self._read(reply)

    async def _send_events(self, status: int, headers: Headers, events: bytes, last: bool) -> None:
        call = self._call
        if not call.reply_began:
            call.reply_began = True
            await call.send({"type": "http.response.start", "status": status, "headers": headers})
        await call.send({"type": "http.response.body", "body": events, "more_body": not last})

    async def _read(self, reply: UpstreamConnection) -> bytes:
        try:
            return await reply.read()
        except TimeoutError:
            raise silent(self._silence) from None
        except Broken:
            raise broken_off("connection lost") from None

    async def _settle(self, status: int, error: str | None = None) -> None:
        """Only the first counts. The supervisor ignores one for a hold that it refused."""
        if not self._is_held:
            return
        self._is_held = False
        charged = self._may_have_run
        spent, estimated = self._reader.spent(self._endpoint) if charged else (Spent(), False)
        outcome = Outcome(status, spent, estimated, error)
        if self._call.client.holder.record_prompts:
            prompts = self._reader.prompts()
            await asyncio.shield(self._settle_in_turn(Settle(self._hold.id, outcome, prompts)))
        else:
            await self._call.link.ask(Settle(self._hold.id, outcome))

    async def _settle_in_turn(self, settle: Settle) -> None:
        async with _sending_prompts:
            await self._call.link.ask(settle)
