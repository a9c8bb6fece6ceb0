"""The HTTP that every model API shares: the client and server-sent events."""

import json
from collections.abc import AsyncGenerator
from typing import TYPE_CHECKING, Any

from par_worker._runtime.sdk_process import SdkProcess

if TYPE_CHECKING:
    import httpx2

_ANYIO = "anyio>=4.5"  # What httpx2 needs in order to connect.


def new_client(use_proxies: bool, sdks: SdkProcess | None = None) -> "httpx2.AsyncClient":
    import httpx2  # Here, so that an agent that asks no model doesn't load it.

    from par_worker.model.hosted import HostedTransport

    return httpx2.AsyncClient(
        follow_redirects=False,  # a redirect would carry the key to another host
        trust_env=use_proxies,
        limits=httpx2.Limits(max_connections=1000, max_keepalive_connections=100),
        transport=HostedTransport(sdks, use_proxies) if sdks and sdks.needed_for(_ANYIO) else None,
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
