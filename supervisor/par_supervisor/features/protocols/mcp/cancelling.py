"""Cancels a call whose client says so in another request, as the TypeScript client does.

The SDK can't, since in stateless mode it sees each request alone. Every client counts its requests
from zero, so each is given a session id to tell them apart. Nothing is stored for that id.
"""

import asyncio
import contextlib
import json
import secrets
from collections.abc import AsyncIterator
from typing import Any

from mcp import MCPError
from starlette.types import Message, Send

SESSION_HEADER = b"mcp-session-id"
_REQUEST_CANCELLED = -32800
Session = tuple[str, bytes]  # The principal, and the id that its client sent.


class Cancellations:
    def __init__(self) -> None:
        self._calls: dict[tuple[Session, object], asyncio.Timeout] = {}

    @contextlib.asynccontextmanager
    async def cancellable(self, session: Session | None, request_id: object) -> AsyncIterator[None]:
        key = (session, request_id) if session else None
        try:
            async with asyncio.timeout(None) as deadline:
                if key:
                    self._calls[key] = deadline
                yield
        except TimeoutError:
            if not deadline.expired():
                raise
            raise MCPError(_REQUEST_CANCELLED, "The client cancelled this call.") from None
        finally:
            if key and self._calls.get(key) is deadline:
                del self._calls[key]

    def note(self, session: Session, body: bytes) -> None:
        """Cancels the call that this message names, if it is a cancellation."""
        match _params_of(body, "notifications/cancelled"):
            case {"requestId": str() | int() as request_id}:
                if deadline := self._calls.pop((session, request_id), None):
                    deadline.reschedule(0)


def giving_session(body: bytes, send: Send) -> Send:
    """Adds a new session id to the reply, if the request is `initialize`."""

    async def send_with_id(message: Message) -> None:
        if message["type"] == "http.response.start":
            header = (SESSION_HEADER, secrets.token_hex(16).encode())
            message = {**message, "headers": [*message.get("headers", ()), header]}
        await send(message)

    return send if _params_of(body, "initialize") is None else send_with_id


def _params_of(body: bytes, method: str) -> Any:
    if method.rpartition("/")[2].encode() in body:  # Spares most requests a second parse.
        with contextlib.suppress(ValueError, RecursionError):
            match json.loads(body):
                case {"method": found, "params": params} if found == method:
                    return params
    return None
