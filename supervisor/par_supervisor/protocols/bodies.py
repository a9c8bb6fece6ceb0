"""The SDKs read whole bodies, so each is bounded and read before they see it."""

from starlette.types import Message, Receive, Scope

from par_worker.errors import AgentError, body_too_large
from par_worker.http.messages import read_body


async def whole_body(scope: Scope, receive: Receive, limit: int) -> tuple[bytes, Receive]:
    """The body, and a `receive` that gives it once more."""
    if scope["type"] != "http":
        raise AgentError("method_not_allowed", "This takes HTTP requests, not WebSockets.", 405)
    if int(dict(scope["headers"]).get(b"content-length", 0)) > limit:
        raise body_too_large(limit)
    body = bytes(await read_body(receive, limit))
    unread: list[Message] = [{"type": "http.request", "body": body, "more_body": False}]

    async def replay() -> Message:
        return unread.pop() if unread else await receive()

    return body, replay
