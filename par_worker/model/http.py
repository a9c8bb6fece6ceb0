"""The HTTP that every model API shares: the client, the headers and server-sent events."""

import json
import os
from collections.abc import AsyncGenerator
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from par_worker.model.endpoints import Endpoint

if TYPE_CHECKING:
    import httpx2

_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_ANTHROPIC_VERSION = "2023-06-01"
_OPENAI_ACCOUNT = {"openai-organization": "OPENAI_ORG_ID", "openai-project": "OPENAI_PROJECT_ID"}


def new_client(endpoint: Endpoint) -> "httpx2.AsyncClient":
    import httpx2  # Here, so that an agent that asks no model doesn't load it.

    url = urlsplit(endpoint.url)
    return httpx2.AsyncClient(
        follow_redirects=False,  # a redirect would carry the key to another host
        trust_env=not (url.scheme == "http" and url.hostname in _LOOPBACK),
        limits=httpx2.Limits(max_connections=1000, max_keepalive_connections=100),
    )


def request_headers(endpoint: Endpoint) -> dict[str, str]:
    if endpoint.speaks_anthropic:
        headers = {"anthropic-version": _ANTHROPIC_VERSION, "x-api-key": endpoint.key}
    else:
        headers = {"authorization": endpoint.key and f"Bearer {endpoint.key}"}
        if endpoint.is_provider:
            headers |= {
                name: os.environ.get(source, "") for name, source in _OPENAI_ACCOUNT.items()
            }
    return {name: value for name, value in headers.items() if value}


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
