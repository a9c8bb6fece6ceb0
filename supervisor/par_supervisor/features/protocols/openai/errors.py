"""PAR's errors, in the shape that OpenAI's clients expect."""

import json

from starlette.types import Receive, Scope, Send

from par_supervisor.gateway.proxy import BETWEEN_EVENTS
from par_wire.errors import AgentError
from par_wire.http.exchange import exchange_of
from par_wire.http.messages import error_headers, send_error, send_json

_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}
_CODES = {"unauthenticated": "invalid_api_key", "budget_exceeded": "insufficient_quota"}


def model_not_found(name: str, why: str) -> AgentError:
    message = f"There is no model {name[:100]!r}: {why} /openai/v1/models lists the models."
    return AgentError("model_not_found", message, 404, {"param": "model"})


async def end_with(
    error: AgentError, scope: Scope, receive: Receive, send: Send, request_id: str
) -> None:
    if scope["type"] != "http":
        await send_error(scope, send, error, request_id)
        return
    body, exchange = _body(error, request_id), exchange_of(receive)
    if not exchange.response_started:
        headers = error_headers(error.status, error.details)
        headers += [(b"x-request-id", request_id.encode())]
        # The SDKs would send a failed call twice more, though the agent may have acted on it.
        if error.status not in (429, 503) or error.code == "budget_exceeded":
            headers.append((b"x-should-retry", b"false"))
        await send_json(send, body, error.status, headers)
    elif scope["state"].get(BETWEEN_EVENTS) and not exchange.response_complete:
        await send({"type": "http.response.body", "body": b"data: %s\n\n" % body})


def _body(error: AgentError, request_id: str) -> bytes:
    envelope = error.envelope(request_id)
    usual = "server_error" if error.status >= 500 else "invalid_request_error"
    details = envelope["error"]["details"]
    envelope["error"] |= {
        "type": _TYPES.get(error.status, usual),
        "code": _CODES.get(error.code, error.code),
        "param": details.get("param") if isinstance(details, dict) else None,
    }
    return json.dumps(envelope).encode()
