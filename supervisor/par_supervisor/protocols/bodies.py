"""The SDKs read whole bodies, so each is bounded and read before they see it."""

from starlette.types import Message, Receive, Scope

from par_worker.errors import AgentError, body_too_large
from par_worker.http.messages import read_body


async def whole_body(scope: Scope, receive: Receive, limit: int) -> bytes:
    if scope["type"] != "http":
        raise AgentError("method_not_allowed", "This takes no WebSockets. Send an HTTP POST.", 405)
    if int(dict(scope["headers"]).get(b"content-length", 0)) > limit:
        raise body_too_large(limit)
    return bytes(await read_body(receive, limit))


def replaying(body: bytes, receive: Receive) -> Receive:
    """A `receive` that gives this body first."""
    unread: list[Message] = [{"type": "http.request", "body": body, "more_body": False}]

    async def replay() -> Message:
        return unread.pop() if unread else await receive()

    return replay
