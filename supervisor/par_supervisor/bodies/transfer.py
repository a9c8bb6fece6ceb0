"""Receives and sends whole bodies under a lease. None is ever copied in one step on the loop."""

import asyncio
import contextlib
import io
from collections.abc import Iterable

from starlette.types import Message, Receive, Scope, Send

from par_supervisor.bodies import LARGE
from par_supervisor.bodies.memory import Lease
from par_supervisor.bodies.offload import offload
from par_supervisor.bodies.outline import Span, kind_of, load, member, whole
from par_wire.errors import AgentError, body_too_large
from par_wire.http.messages import ClientGone, Headers
from par_wire.http.upstream_connection import UpstreamConnection

_SLICE = 2**20


class ErrorWithLargeDetails(AgentError):
    """A handler's error whose details are too large to parse, so `details` is None."""

    details_json: bytes


async def read_request(scope: Scope, receive: Receive, limit: int, lease: Lease) -> bytes:
    if scope["type"] != "http":
        raise AgentError("method_not_allowed", "This takes no WebSockets. Send an HTTP POST.", 405)
    if (length := _length(scope["headers"])) > limit:
        raise body_too_large(limit)
    body = io.BytesIO()  # Unlike a join, it needs no second copy.

    async def read_past(size: int) -> bool:
        """Whether there is more."""
        while body.tell() <= size:
            message = await receive()
            if message["type"] != "http.request":
                raise ClientGone
            body.write(message.get("body", b""))
            if body.tell() > limit:
                raise body_too_large(limit)
            if not message.get("more_body"):
                return False
        return True

    if await read_past(LARGE):
        await lease.cover(length or limit)
        async with lease.waiting_for_client():
            await read_past(limit)
        lease.shrink(body.tell())
    await lease.cover(body.tell())
    return body.getvalue()


def replaying(body: bytes, receive: Receive) -> Receive:
    """A `receive` that gives this body first."""
    unread: list[Message] = [{"type": "http.request", "body": body, "more_body": False}]

    async def replay() -> Message:
        return unread.pop() if unread else await receive()

    return replay


async def read_result(reply: UpstreamConnection, limit: int, lease: Lease) -> bytes:
    """A worker's whole reply. Raises the error that it holds, or OverflowError past the limit."""
    if reply.complete:
        output = reply.take()
    else:
        if (length := _length(reply.headers)) > limit:
            raise OverflowError
        body = io.BytesIO()
        while True:
            body.write(await reply.read())
            if reply.complete or body.tell() > limit:
                break
            if body.tell() > LARGE:
                await lease.cover(length or limit)
        output = body.getvalue()
    if len(output) > limit:
        raise OverflowError
    await lease.cover(len(output))
    if reply.status != 200:
        raise await offload(_error_in, output, reply.status)
    return output


async def send_pieces(send: Send, pieces: Iterable[bytes], more: bool, lease: Lease) -> None:
    """Part of a reply's body, a slice at a time, as TLS and chunked encoding copy what is sent."""
    try:
        async with lease.waiting_for_client():
            for piece in pieces:
                for start in range(0, len(piece), _SLICE):
                    part = piece[start : start + _SLICE]
                    await send({"type": "http.response.body", "body": part, "more_body": True})
                    if start:
                        await asyncio.sleep(0)  # `send` waits only for a client that falls behind.
            if not more:
                await send({"type": "http.response.body", "body": b""})
    except AgentError:
        # It has lost its room. The reply has begun, so all that is left is to cut it off.
        assert lease.task is not None
        lease.task.cancel()
        await asyncio.Future()


def _length(headers: Headers) -> int:
    return int(dict(headers).get(b"content-length", 0))


def _error_in(body: bytes, status: int) -> AgentError:
    """Of a large error, the message is cut short and large details stay unparsed."""
    if len(body) > LARGE:
        with contextlib.suppress(ValueError, RecursionError, AttributeError):
            error = member(load(body), "error")
            code, message, details = (member(error, key) for key in ("code", "message", "details"))
            if kind_of(code) is kind_of(message) is str:
                code, message = whole(code)[:LARGE], whole(message)[:LARGE]
                if not isinstance(details, Span):
                    return AgentError(code, message, status, details)
                large = ErrorWithLargeDetails(code, message, status)
                large.details_json = body[details.start : details.end]
                return large
    return AgentError.from_json(body[:LARGE], status)
