"""The gateway's routes. Only these are passed on, because only these can be metered."""

import asyncio
import contextlib
import time
from collections import Counter
from collections.abc import Iterator
from urllib.parse import parse_qsl, urlencode

from par_supervisor.features.models.gateway.call import Call
from par_supervisor.features.models.gateway.errors import invalid, send_error
from par_supervisor.features.models.gateway.forwarding import describe_models, forward
from par_supervisor.features.models.gateway.keys import Keys
from par_supervisor.features.models.gateway.request import APIS, ModelRequest
from par_wire.errors import AgentError
from par_wire.headers import TIMEOUT
from par_wire.http.asgi import Receive, Scope, Send
from par_wire.http.messages import ClientGone, read_body
from par_wire.link import Link
from par_wire.models.endpoints import ENDPOINT_HEADER

LARGEST_REQUEST = 50 * 2**20
# What one agent may have in flight. Each request also counts as _OVERHEAD bytes.
_MOST_BYTES = 256 * 2**20
_OVERHEAD = 128 * 1024
# Other headers and parameters may choose an account, a model or a route.
_HEADERS = ("accept", "user-agent", "anthropic-version", "anthropic-beta", "openai-beta")
_PARAMETERS = ("beta", "limit", "before_id", "after_id")


class ModelGateway:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._keys = Keys(link)
        self._bytes: Counter[str] = Counter()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await send({"type": "websocket.close"})
        headers = {name.decode(): value.decode("latin-1") for name, value in scope["headers"]}
        path = scope["path"].removeprefix("/v1").rstrip("/")
        anthropic = path.startswith("/messages") or (
            path not in APIS and "anthropic-version" in headers
        )
        try:
            call = await self._accept(scope, headers, send)
            if scope["method"] == "POST" and path in APIS:
                size = int(headers.get("content-length", LARGEST_REQUEST))
                await self._serve(call, receive, path, size, anthropic)
            elif scope["method"] == "GET" and f"{path}/".startswith("/models/"):
                await self._serve(call, receive, path, 0, anthropic)
            else:
                served = ", ".join(f"POST /v1{each}" for each in APIS)
                message = f"PAR's model gateway serves only {served} and GET /v1/models."
                raise AgentError("not_found", message, 404)
        except AgentError as error:
            await send_error(send, anthropic, error)
        except ClientGone:
            pass

    async def _accept(self, scope: Scope, headers: dict[str, str], send: Send) -> Call:
        key = headers.get("x-api-key") or headers.get("authorization", "").rpartition(" ")[2]
        client = await self._keys.client(key)
        if headers.get("content-encoding", "identity").lower() != "identity":
            raise invalid("PAR's model gateway takes no compressed request.", 415)
        given = parse_qsl(scope["query_string"].decode("latin-1")) if scope["query_string"] else ()
        query = urlencode([pair for pair in given if pair[0] in _PARAMETERS])
        passed = {name: headers[name] for name in _HEADERS if name in headers}
        call = Call(self._link, client, key, send, passed, query, headers.get(ENDPOINT_HEADER))
        if (seconds := headers.get(TIMEOUT, "")[:12]).replace(".", "", 1).isdecimal():
            call.deadline = time.monotonic() + float(seconds)
        return call

    @contextlib.contextmanager
    def _room_for(self, call: Call, size: int) -> Iterator[None]:
        """Bounds the memory that one agent can take."""
        agent = call.client.holder.agent
        if size > LARGEST_REQUEST:
            raise invalid(f"The request is over {LARGEST_REQUEST:,} bytes. Send less.", 413)
        if self._bytes[agent] + size > _MOST_BYTES:
            message = f"{agent} has too many model requests in flight. Send fewer at a time."
            raise AgentError("overloaded", message, 429)
        self._bytes[agent] += size + _OVERHEAD
        try:
            yield
        finally:
            self._bytes[agent] -= size + _OVERHEAD

    async def _serve(
        self, call: Call, receive: Receive, path: str, size: int, anthropic: bool
    ) -> None:
        """Ends early if the client leaves or loses its right. The body has at most `size` bytes."""
        watching = None
        self._keys.in_flight[call.refuse] = call.client.holder.agent, call.key
        try:
            async with call.scope:
                with self._room_for(call, size):
                    body = await read_body(receive, size)
                with self._room_for(call, len(body)):
                    watching = asyncio.create_task(call.end_when_client_leaves(receive))
                    # The operator may have narrowed MODEL_ALLOWED while the body was arriving.
                    call.client = await self._keys.client(call.key)
                    if path in APIS:
                        await forward(call, ModelRequest(APIS[path], body))
                    else:
                        await describe_models(call, anthropic, path.removeprefix("/models")[1:])
        except TimeoutError:
            if call.refusal and not call.reply_began:
                raise call.refusal from None
        finally:
            del self._keys.in_flight[call.refuse]
            if watching:
                watching.cancel()
