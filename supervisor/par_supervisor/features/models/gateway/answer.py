"""An endpoint's whole reply, made fit to pass on: no key is in it, and no header of the account."""

import json
from dataclasses import dataclass
from typing import Any, Self

from par_supervisor.features.models.gateway.errors import NO_RETRY
from par_wire.http.asgi import Send
from par_wire.http.messages import Headers
from par_wire.http.upstream_connection import Broken, UpstreamConnection
from par_wire.models.endpoints import Endpoint
from par_wire.models.failures import Failure, broken_off, from_response, silent

LARGEST_REPLY = 256 * 2**20
_PASSED_ON = (b"content-type", b"x-request-id", b"request-id", b"retry-after", b"retry-after-ms")
# Local servers take a word such as "ollama" for a key, and a model may well write that word.
_SHORTEST_SECRET = 12
_SHORTEST_IN_ERRORS = 4


def hide_secrets(endpoint: Endpoint, data: bytes, in_error: bool = False) -> bytes:
    shortest = _SHORTEST_IN_ERRORS if in_error else _SHORTEST_SECRET
    for secret in endpoint.secrets_in_errors() if in_error else (endpoint.key, endpoint.query):
        if len(secret) >= shortest:
            data = data.replace(secret.encode(), b"[hidden]")
    return data


def is_compressed(reply: UpstreamConnection) -> bool:
    """The gateway asks for no compression, as it could then find neither the usage nor a key."""
    return dict(reply.headers).get(b"content-encoding", b"identity").lower() != b"identity"


def passed_headers(endpoint: Endpoint, reply: UpstreamConnection) -> Headers:
    kept = [header for header in reply.headers if header[0] in _PASSED_ON]
    return [(name, hide_secrets(endpoint, value)) for name, value in kept]


@dataclass
class Answer:
    status: int
    headers: Headers
    body: bytes

    @classmethod
    async def read(
        cls, endpoint: Endpoint, reply: UpstreamConnection, silence: float, start: bytes = b""
    ) -> Self:
        try:
            body = start + await reply.read_all(LARGEST_REPLY)
        except TimeoutError:
            raise silent(silence) from None
        except Broken:
            raise broken_off("connection lost") from None
        except OverflowError:
            raise Failure(f"the reply is over {LARGEST_REPLY:,} bytes", may_have_run=True) from None
        if is_compressed(reply):
            body = b'{"error": {"message": "The server compressed its reply unasked."}}'
        headers = passed_headers(endpoint, reply)
        return cls(reply.status, headers, hide_secrets(endpoint, body, reply.status >= 300))

    def parsed(self) -> Any:
        try:
            return json.loads(self.body)
        except (ValueError, RecursionError):
            return self.body.decode(errors="replace")

    def failure(self, endpoint: Endpoint) -> Failure:
        headers = {name.decode(): value.decode("latin-1") for name, value in self.headers}
        return from_response(endpoint, self.status, headers, self.parsed())

    @property
    def may_be_shown(self) -> bool:
        """A 401 may quote part of the real key, and a redirect would lead past the gateway."""
        return self.status >= 400 and self.status not in (401, 407)

    async def send(self, send: Send) -> None:
        headers = [*self.headers, (b"content-length", b"%d" % len(self.body))]
        if self.status >= 400:
            headers.append(NO_RETRY)
        await send({"type": "http.response.start", "status": self.status, "headers": headers})
        await send({"type": "http.response.body", "body": self.body})
