"""What a call to an export and a request for an agent's own route have in common."""

from collections.abc import Callable
from dataclasses import dataclass

from starlette.types import Receive, Scope, Send

from par_supervisor.agents.agent import ManagedAgent
from par_supervisor.gateway.observed import ObservedCall
from par_wire.errors import AgentError
from par_wire.http.events import error_event
from par_wire.http.exchange import exchange_of
from par_wire.http.messages import Headers, send_error
from par_wire.http.relay import IncomingBody, pass_reply, reply_headers
from par_wire.http.upstream_connection import Broken, UpstreamConnection

# Under /agents, pages share the dashboard's origin. With its opener policy, one could script it.
_NOT_FOR_AGENTS = frozenset({b"cross-origin-opener-policy", b"service-worker-allowed"})
# In a scope's state. True while a reply in PAR's event format could take one more event.
BETWEEN_EVENTS = "par.between_events"


@dataclass(slots=True)
class AgentRequest:
    """An HTTP request or a WebSocket for one agent, from a caller who may call it."""

    scope: Scope
    receive: Receive
    send: Send
    headers: dict[bytes, bytes]
    agent: ManagedAgent
    path: bytes  # What follows /agents/NAME.
    principal: str
    id: str
    own_origin: bool = False  # Whether it came to the agent's own host name, with no prefix.

    def body(self, limit: int = 2**63) -> IncomingBody:
        length = self.headers.get(b"content-length")
        return IncomingBody(self.receive, None if length is None else int(length), limit)

    def observed(self, export: str) -> ObservedCall:
        parent = self.headers.get(b"traceparent")
        return ObservedCall(self.agent, export, "http", self.id, parent, self.principal)


def public_headers(reply: UpstreamConnection) -> Headers:
    return [header for header in reply_headers(reply) if header[0] not in _NOT_FOR_AGENTS]


async def pass_or_cut(
    reply: UpstreamConnection,
    headers: Headers,
    send: Send,
    send_now: Callable[[bytes], bool] | None = None,
) -> int:
    """Returns the status to count.

    Once a reply has begun, leaving it unfinished is the only way to tell the client of a failure.
    """
    try:
        await pass_reply(reply, headers, send, send_now)
    except (Broken, TimeoutError):
        return 502
    except AgentError as error:
        return error.status
    return reply.status


async def end_with(
    error: AgentError, scope: Scope, receive: Receive, send: Send, request_id: str
) -> None:
    """Tell the client of a failure, in whatever way is still open."""
    if scope["type"] != "http" or not exchange_of(receive).response_started:
        await send_error(scope, send, error, request_id, [(b"x-request-id", request_id.encode())])
    elif scope["state"].get(BETWEEN_EVENTS) and not exchange_of(receive).response_complete:
        await send({"type": "http.response.body", "body": error_event(error, request_id)})
