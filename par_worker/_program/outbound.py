"""`ctx.call` for a program: plain HTTP to its own worker, which calls the other agent.

POST $PAR_URL/agents/NAME/exports/EXPORT
Authorization: Bearer $PAR_TOKEN
"""

import asyncio
import contextlib
import hmac
import os
import re
from collections.abc import AsyncGenerator

from par_wire.errors import AgentError
from par_wire.headers import DEPTH, PRINCIPAL, REQUEST_ID
from par_wire.http.asgi import Receive, Scope, Send
from par_wire.http.connection import ON_DISCONNECT
from par_wire.http.events import DONE_EVENT, EVENT_STREAM, error_event, item_event
from par_wire.http.exchange import exchange_of
from par_wire.http.host import HttpHost, listen
from par_wire.http.messages import ClientGone, RequestIds, read_body, send_error, send_json
from par_wire.tickets import Caller, own_principal
from par_worker._runtime.runtime import Runtime
from par_worker.context import Context, OutgoingCall

_ROUTE = re.compile(r"/agents/(?P<agent>.+)/exports/(?P<export>[^/]+)")
_TRACEPARENT = re.compile(r"00-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}")


class OutboundCalls:
    """An ASGI app. The supervisor's policy decides each call, as it does for `ctx.call`.

    It listens from the moment that it is made, so a program may call while it starts.
    """

    def __init__(self) -> None:
        self.listener = listen("127.0.0.1", 0)
        self._token = os.urandom(24).hex().encode()
        self._ids = RequestIds()

    @property
    def variables(self) -> dict[str, str]:
        """For the program's environment."""
        url = f"http://127.0.0.1:{self.listener.getsockname()[1]}"
        variables = {"PAR_URL": url, "PAR_TOKEN": self._token.decode()}
        if any(name.lower() in ("http_proxy", "all_proxy") for name in os.environ):
            direct = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
            hosts = direct if direct == "*" else ",".join(filter(None, [direct, "127.0.0.1"]))
            variables |= {"no_proxy": hosts, "NO_PROXY": hosts}
        return variables

    async def serve(self, runtime: Runtime) -> None:
        self._runtime = runtime
        await HttpHost(self, lifespan=False).start([self.listener])

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = {name.decode(): value.decode("latin-1") for name, value in scope["headers"]}
        ctx = self._context(headers)
        try:
            self._check_token(headers.get("authorization", ""))
            route = _ROUTE.fullmatch(scope["path"])
            if route is None or scope.get("method") != "POST":
                message = "Call another agent with POST $PAR_URL/agents/NAME/exports/EXPORT."
                raise AgentError("not_found", message, 404)
            body = await read_body(receive, self._runtime.limits.body)
            scope[ON_DISCONNECT] = exchange_of(receive).task.cancel
            ctx.check_depth(route["agent"])
            call = OutgoingCall(ctx, route["agent"], route["export"], _as_text(body), None)
            if headers.get("accept", "").startswith("text/event-stream"):
                await _send_items(self._runtime.peers.stream(call), send, ctx.request_id)
            else:
                await send_json(send, _encoded(await self._runtime.peers.call(call)))
        except AgentError as error:
            await send_error(scope, send, error, ctx.request_id)
        except (ClientGone, asyncio.CancelledError):
            pass

    def _check_token(self, authorization: str) -> None:
        scheme, _, token = authorization.partition(" ")
        if scheme.lower() != "bearer" or not hmac.compare_digest(
            token.strip().encode(), self._token
        ):
            raise AgentError("unauthenticated", "Send `Authorization: Bearer $PAR_TOKEN`.", 401)

    def _context(self, headers: dict[str, str]) -> Context:
        """The program acts as itself, unless it passes on the headers of a call that it serves."""
        principal = headers.get(PRINCIPAL) or own_principal(self._runtime.info.name)
        depth = headers.get(DEPTH, "")
        ctx = Context(
            self._runtime,
            Caller(None, principal),
            self._ids.choose(headers.get(REQUEST_ID)),
            depth=int(depth) if re.fullmatch(r"[0-9]{1,9}", depth) else 0,
        )
        if _TRACEPARENT.fullmatch(traceparent := headers.get("traceparent", "")):
            ctx.traceparent = traceparent
        return ctx


async def _send_items(
    items: AsyncGenerator[str | bytes, None], send: Send, request_id: str
) -> None:
    async with contextlib.aclosing(items):
        item = await anext(items, None)  # A refusal is raised here, while a status can say so.
        await send({"type": "http.response.start", "status": 200, "headers": [EVENT_STREAM]})
        try:
            while item is not None:
                event = item_event(_encoded(item).replace(b"\r", b" ").replace(b"\n", b" "))
                await send({"type": "http.response.body", "body": event, "more_body": True})
                item = await anext(items, None)
            ending = DONE_EVENT
        except AgentError as error:
            ending = error_event(error, request_id)
    await send({"type": "http.response.body", "body": ending})


def _as_text(body: bytes) -> bytes:
    try:
        body.decode()
    except UnicodeDecodeError:
        raise AgentError("malformed_json", "The input is not UTF-8. Send JSON.", 400) from None
    return body or b"{}"


def _encoded(output: str | bytes) -> bytes:
    return output.encode() if isinstance(output, str) else output
