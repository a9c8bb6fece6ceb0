"""The HTTP side of a remote agent: its card, its token, and bounds on what it may send."""

import time
from collections.abc import AsyncIterator

import httpx2
from a2a.client import A2ACardResolver, Client, ClientConfig, ClientFactory
from a2a.types import AgentCard
from a2a.utils.constants import TransportProtocol

from par_wire.errors import AgentError

_BINDINGS: list[str] = [TransportProtocol.JSONRPC, TransportProtocol.HTTP_JSON]
_CARD_LIFETIME = 60.0
_CONNECT_SECONDS = 10.0
_ADVICE = {
    401: "Give it a token in the secret A2A_TOKENS, as URL=TOKEN.",
    403: "Check its token in the secret A2A_TOKENS.",
    413: "Send less.",
    429: "Try again later.",
    503: "Try again later.",
}


class Connection:
    def __init__(self, url: str, token: str, largest_reply: int) -> None:
        self._url = url
        self._largest_reply = largest_reply
        self._client: Client | None = None
        self._renew_at = 0.0
        credentials = {"authorization": f"Bearer {token}"} if token else {}
        self._http = httpx2.AsyncClient(
            # Ask for no compression, which would let a reply get round the size limit.
            headers={"accept-encoding": "identity", **credentials},
            timeout=httpx2.Timeout(None, connect=_CONNECT_SECONDS),
            limits=httpx2.Limits(max_connections=None, max_keepalive_connections=20),
            event_hooks={"response": [self._check_response]},
        )

    async def client(self) -> Client:
        if self._client is None or self._renew_at < time.monotonic():
            card = await A2ACardResolver(self._http, self._url).get_agent_card()
            config = ClientConfig(httpx_client=self._http, supported_protocol_bindings=_BINDINGS)
            self._client = ClientFactory(config).create(self._keep_same_origin(card))
            self._renew_at = time.monotonic() + _CARD_LIFETIME
        return self._client

    async def close(self) -> None:
        await self._http.aclose()

    def _keep_same_origin(self, card: AgentCard) -> AgentCard:
        """Drop the card's interfaces at other origins, so the input and token can't go there."""
        offered = [i for i in card.supported_interfaces if i.protocol_binding in _BINDINGS]
        usable = [i for i in offered if _origin(i.url) == _origin(self._url)]
        if not usable:
            elsewhere = f" It points to {offered[0].url[:200]}." if offered else ""
            message = (
                f"Its card has no JSON-RPC or REST interface at this scheme, host and port."
                f"{elsewhere} List the agent in `calls` by the address that it advertises."
            )
            raise AgentError("remote_failed", message, 502)
        card.ClearField("supported_interfaces")
        card.supported_interfaces.extend(usable)
        return card

    async def _check_response(self, response: httpx2.Response) -> None:
        if advice := _ADVICE.get(status := response.status_code):
            raise AgentError("remote_refused", f"It answered HTTP {status}. {advice}", status)
        if response.headers.get("content-encoding", "identity") != "identity":
            raise AgentError("remote_failed", "It compressed its reply, though asked not to.", 502)
        assert isinstance(response.stream, httpx2.AsyncByteStream)
        response.stream = _SizeLimitedStream(response.stream, self._largest_reply)


class _SizeLimitedStream(httpx2.AsyncByteStream):
    def __init__(self, stream: httpx2.AsyncByteStream, limit: int) -> None:
        self._stream = stream
        self._limit = limit

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size = 0
        async for chunk in self._stream:
            if (size := size + len(chunk)) > self._limit:
                message = f"Its reply is over {self._limit:,} bytes. Ask less, or raise --max-body."
                raise AgentError("too_large", message, 502)
            yield chunk

    async def aclose(self) -> None:
        await self._stream.aclose()


def _origin(url: str) -> tuple[str, str, int | None]:
    parsed = httpx2.URL(url)
    return parsed.scheme, parsed.host, parsed.port
