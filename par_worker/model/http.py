"""The HTTP that every model API shares: the client and server-sent events."""

import json
from collections.abc import AsyncGenerator
from typing import TYPE_CHECKING, Any

from par_wire.models.endpoints import Endpoint

if TYPE_CHECKING:
    import httpx2


def new_client(endpoint: Endpoint) -> "httpx2.AsyncClient":
    import httpx2  # Here, so that an agent that asks no model doesn't load it.

    return httpx2.AsyncClient(
        follow_redirects=False,  # a redirect would carry the key to another host
        trust_env=not endpoint.is_local,
        limits=httpx2.Limits(max_connections=1000, max_keepalive_connections=100),
    )


async def read_events(response: "httpx2.Response") -> AsyncGenerator[Any, None]:
    """The JSON of each server-sent event.

    Lines are split as bytes, since httpx2's `aiter_lines` also splits at characters such as U+2028
    that JSON text may hold. Its `EventSource` refuses a server that names another content type.
    """
    unfinished = b""
    data: list[bytes] = []
    async for received in response.aiter_bytes():
        *lines, unfinished = (unfinished + received).split(b"\n")
        for line in lines:
            if line.startswith(b"data:"):
                data.append(line[5:].strip())
            elif data and not line.strip():
                event, data = b"\n".join(data), []
                if event not in (b"", b"[DONE]"):
                    yield json.loads(event)
