"""The gateway's own errors, in the shape that the client's SDK expects."""

import json
from typing import Any

from par_wire.errors import AgentError
from par_wire.http.asgi import Send
from par_wire.http.messages import send_json
from par_wire.models.failures import ERROR_HEADER, Failure

# Both SDKs obey this. The gateway has done the retries, and theirs would multiply them.
NO_RETRY = (b"x-should-retry", b"false")
_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    504: "timeout_error",
}


def invalid(message: str, status: int = 400) -> AgentError:
    return AgentError("invalid_request", message, status)


async def send_error(
    send: Send, anthropic: bool, error: AgentError, failure: Failure | None = None
) -> None:
    """`par` has the error, or one attempt's failure, as `ctx.model` is to see it."""
    usual = "api_error" if error.status >= 500 else "invalid_request_error"
    own = {"code": error.code, "message": error.message, "details": error.details}
    shown: dict[str, Any] = {"type": _TYPES.get(error.status, usual), "message": error.message}
    if not anthropic:
        shown |= {"code": error.code, "param": None}
        if error.code == "budget_exceeded":  # Frameworks know that this one won't pass by itself.
            shown |= {"type": "insufficient_quota", "code": "insufficient_quota"}
    shown["par"] = {k: it for k, it in vars(failure).items() if k != "causes"} if failure else own
    body = {"type": "error", "error": shown} if anthropic else {"error": shown}
    passing = error.code == "overloaded"
    headers = [
        (ERROR_HEADER.encode(), b"failure" if failure else b"refusal"),
        (b"retry-after", b"1") if passing else NO_RETRY,
    ]
    await send_json(send, json.dumps(body).encode(), error.status, headers)
