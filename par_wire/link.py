"""Requests in both directions between the supervisor and a worker: JSON lines on a socket pair.

A request may carry one parameter that is JSON already, as `bytes`, and a reply may be such JSON.
It follows the message after a tab, and arrives as bytes, so that the supervisor need not parse it.
"""

import asyncio
import itertools
import json
import logging
import socket
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, cast

from pydantic import ValidationError

from par_wire.errors import AgentError
from par_wire.messages import Describe, Message, R

Handler = Callable[[Any], Awaitable[Any]]
Handlers = Mapping[type[Message[Any]], Handler]

# The supervisor can't trust a worker, so what one can make it hold is bounded.
_LONGEST_LINE = 16 * 2**20
# Of the part before the tab, which is parsed on the loop. The largest real one is an `Observed`.
_LONGEST_MESSAGE = 256 * 1024
_MOST_REQUESTS = 8192
log = logging.getLogger("par")


class LinkClosed(AgentError):
    def __init__(self) -> None:
        super().__init__("unavailable", "The link to the supervisor has closed.", 503)


class Link(asyncio.Protocol):
    """One end of a link. Only a worker `trusts` the other end, with messages of any size."""

    def __init__(self, *, trusts: bool = False) -> None:
        self._trusts = trusts
        # A reply to `Describe` holds the agent's own schemas, so it alone may be longer.
        self._long_messages_due = 0
        self._handlers: dict[str, tuple[type[Message[Any]], Handler]] = {}
        self.closed = asyncio.Event()
        self._transport: asyncio.Transport | None = None
        self._buffer = bytearray()
        self._ids = itertools.count(1)
        self._replies: dict[int, asyncio.Future[Any]] = {}
        # The requests being served, with the size of each one's line.
        self._serving: dict[asyncio.Task[None], int] = {}
        self._held = 0

    @property
    def capabilities(self) -> list[str]:
        return list(self._handlers)

    def answer(self, handlers: Handlers) -> None:
        """Answer these messages from now on, and no others."""
        self._handlers = {kind.method: (kind, handler) for kind, handler in handlers.items()}

    async def ask(self, message: Message[R]) -> R:
        self._long_messages_due += isinstance(message, Describe)
        reply = await self.request(message.method, **vars(message))
        try:
            return cast(R, message.reply_parser.validate_python(reply))
        except ValidationError:
            raise AgentError(
                "bad_reply", f"The reply to {message.method} is malformed.", 502
            ) from None

    async def open(self, end: socket.socket, first_line: bytes = b"") -> None:
        loop = asyncio.get_running_loop()
        transport, _ = await loop.create_unix_connection(lambda: self, sock=end)
        if not transport.is_closing():
            transport.write(first_line)

    async def request(self, method: str, /, **params: Any) -> Any:
        """The untyped layer beneath `ask`."""
        if self.closed.is_set():
            raise LinkClosed
        number = next(self._ids)
        message, attachment = {"id": number, "method": method, "params": params}, b""
        if name := next((k for k, v in params.items() if isinstance(v, bytes)), None):
            attachment = _attachment(params.pop(name))
            message["attached"] = name
        if len(head := _encode(message)) > _LONGEST_MESSAGE:
            problem = f"The {method} request is over {_LONGEST_MESSAGE:,} bytes. Use shorter names."
            raise AgentError("too_large", problem, 413)
        reply = self._replies[number] = asyncio.get_running_loop().create_future()
        try:
            self._send(head + attachment)
            return await reply
        finally:
            del self._replies[number]

    def close(self) -> None:
        if self._transport is not None:
            self._transport.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def connection_lost(self, exc: Exception | None) -> None:
        self.closed.set()
        for reply in self._replies.values():
            if not reply.done():
                reply.set_exception(LinkClosed())
        for task in self._serving:
            task.cancel()

    def data_received(self, data: bytes) -> None:
        self._buffer += data
        if b"\n" in data:
            *lines, self._buffer = self._buffer.split(b"\n")
            try:
                for line in lines:
                    self._dispatch(line)
            except (ValueError, LookupError, TypeError, RecursionError):
                self.close()
        if len(self._buffer) > _LONGEST_LINE or len(self._serving) > _MOST_REQUESTS:
            self.close()

    def _dispatch(self, line: bytearray) -> None:
        head, _, attachment = line.partition(b"\t")
        if len(head) > _LONGEST_MESSAGE and not self._trusts:
            if not self._long_messages_due:
                raise ValueError("The message is too long to parse.")
            self._long_messages_due -= 1
        message = json.loads(head)
        if "method" in message:
            if "attached" in message:
                message["params"][message["attached"]] = bytes(attachment)
            task = asyncio.create_task(
                self._serve(message["id"], message["method"], message["params"])
            )
            self._serving[task] = len(line)
            self._count_held(len(line))
            task.add_done_callback(lambda done: self._count_held(-self._serving.pop(done)))
        elif (reply := self._replies.get(message["id"])) and not reply.done():
            if "error" in message:
                reply.set_exception(AgentError(*message["error"]))
            else:
                reply.set_result(bytes(attachment) if "attached" in message else message["result"])

    def _count_held(self, change: int) -> None:
        """Stops reading while the requests being served add up to more than the longest line."""
        was_full = self._held > _LONGEST_LINE
        self._held += change
        full = self._held > _LONGEST_LINE
        if full != was_full and self._transport and not self._transport.is_closing():
            (self._transport.pause_reading if full else self._transport.resume_reading)()

    async def _serve(self, number: int, method: str, params: dict[str, Any]) -> None:
        try:
            if isinstance(result := await self._handle(method, params), bytes):
                reply = _encode({"id": number, "attached": "result"}) + _attachment(result)
            else:
                reply = _encode({"id": number, "result": result})
        except AgentError as error:
            failure = [error.code, error.message, error.status, error.details]
            reply = _encode({"id": number, "error": failure})
        except Exception as error:
            log.warning("A request over a worker's link failed: %r", error)
            reply = _encode({"id": number, "error": ["internal", repr(error), 500]})
        self._send(reply)

    async def _handle(self, method: str, params: dict[str, Any]) -> Any:
        if method not in self._handlers:
            raise AgentError("unknown_message", f"{method!r:.100} is not answered here.", 501)
        kind, handler = self._handlers[method]
        try:
            message = kind.parser.validate_python(params)
        except ValidationError:
            raise AgentError("malformed", f"These are not the fields of {method}.") from None
        return await handler(message)

    def _send(self, line: bytes) -> None:
        if self._transport is None or self._transport.is_closing():
            return
        if self._transport.get_write_buffer_size() > _LONGEST_LINE:
            self.close()
        else:
            self._transport.write(line + b"\n")


def _attachment(data: bytes) -> bytes:
    return b"\t" + data.replace(b"\n", b" ")  # In JSON, a line break can only be white space.


def _encode(message: dict[str, Any]) -> bytes:
    return json.dumps(message, default=vars).encode()
