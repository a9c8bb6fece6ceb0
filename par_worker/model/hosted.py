"""Sends a model's requests through the SDK process, as the project's anyio is too old for httpx2.

Bytes travel as Latin-1 text, since the messages are JSON.
"""

from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing
from typing import Any

import httpx2

from par_wire.errors import AgentError
from par_worker._runtime.sdk_process import SdkProcess


class HostedTransport(httpx2.AsyncBaseTransport):
    def __init__(self, process: SdkProcess, use_proxies: bool) -> None:
        self._process = process
        self._use_proxies = use_proxies

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        parts = self._exchange(
            method=request.method,
            url=str(request.url),
            headers=request.headers.multi_items(),
            body=(await request.aread()).decode("latin-1"),
            timeout=request.extensions["timeout"],
        )
        status, headers = await anext(parts)
        raw = [(name.encode("latin-1"), value.encode("latin-1")) for name, value in headers]
        return httpx2.Response(status, headers=raw, stream=_Body(parts))

    async def _exchange(self, **request: Any) -> AsyncGenerator[Any, None]:
        parts = self._process.stream("exchange", use_proxies=self._use_proxies, **request)
        try:
            async with aclosing(parts):
                async for part in parts:
                    yield part
        except AgentError as error:  # Its code is the name of httpx2's exception, if it was one.
            raise getattr(httpx2, error.code, httpx2.ReadError)(error.message) from None


class _Body(httpx2.AsyncByteStream):
    def __init__(self, parts: AsyncGenerator[str, None]) -> None:
        self._parts = parts

    async def __aiter__(self) -> AsyncIterator[bytes]:
        async for part in self._parts:
            yield part.encode("latin-1")

    async def aclose(self) -> None:
        await self._parts.aclose()


async def exchange(
    client: httpx2.AsyncClient, method: str, url: str, headers: Any, body: str, timeout: Any
) -> AsyncGenerator[Any, None]:
    """The SDK process's side. Yields the status with the headers, and then the body as it comes."""
    request = httpx2.Request(
        method,
        url,
        headers=headers,
        content=body.encode("latin-1"),
        extensions={"timeout": timeout},
    )
    try:
        async with aclosing(await client.send(request, stream=True)) as response:
            raw = response.headers.raw
            yield response.status_code, [[part.decode("latin-1") for part in pair] for pair in raw]
            async for data in response.aiter_raw():
                yield data.decode("latin-1")
    except httpx2.TransportError as error:
        raise AgentError(type(error).__name__, str(error), 502) from None
