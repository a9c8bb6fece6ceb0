"""One MCP connection, shared by many calls."""

import asyncio
import contextvars
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import httpx2
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

CONNECT_SECONDS = 10.0
CLOSE_SECONDS = 2.0
LARGEST_EVENT = 100 * 2**20


class ConnectFailed(Exception):
    """Connecting failed, so no request was sent. `__cause__` says why."""


class Connection:
    """Holds the SDK's client in a task of its own, as one task must both enter and exit it."""

    def __init__(self, url: str, token: str) -> None:
        self.retired = False
        self.refused_credentials = False
        self._users = 0
        self._client: Client | None = None
        self._failure: BaseException | None = None
        self._settled = asyncio.Event()
        self._unused = asyncio.Event()
        # An empty context: the task outlives the call that happened to start it.
        self.task = asyncio.create_task(self._hold(url, token), context=contextvars.Context())

    @asynccontextmanager
    async def use(self) -> AsyncIterator[Client]:
        self._users += 1
        try:
            await self._settled.wait()
            if self._client is None:
                raise ConnectFailed from self._failure
            yield self._client
        finally:
            self._users -= 1
            if self.retired:
                self.retire()

    def retire(self) -> None:
        """Take no new calls, and close once those in flight have ended."""
        self.retired = True
        if not self._users:
            self._unused.set()

    async def _hold(self, url: str, token: str) -> None:
        try:
            async with asyncio.timeout(CONNECT_SECONDS) as deadline, self._http(token) as http:
                transport = streamable_http_client(
                    url,
                    http_client=http,
                    max_sse_event_size=LARGEST_EVENT,
                    keep_open_on_network_error=True,
                )
                # Validation may list tools after a call has run, and a lost session at that
                # point would look like a call that is safe to send again.
                async with Client(transport, cache=None, validate_tool_results=False) as client:
                    deadline.reschedule(None)
                    self._client = client
                    self._settled.set()
                    await self._unused.wait()
                    deadline.reschedule(asyncio.get_running_loop().time() + CLOSE_SECONDS)
        except Exception as error:
            self._failure = error
        finally:
            self._client = None
            self.retired = True
            self._settled.set()

    def _http(self, token: str) -> httpx2.AsyncClient:
        return httpx2.AsyncClient(
            headers={"Authorization": f"Bearer {token}"} if token else None,
            timeout=httpx2.Timeout(None, connect=CONNECT_SECONDS),
            limits=httpx2.Limits(max_connections=None, max_keepalive_connections=20),
            event_hooks={"response": [self._note_refusal]},
        )

    async def _note_refusal(self, response: httpx2.Response) -> None:
        # Note the status here, since the SDK reports every HTTP error with the same message.
        self.refused_credentials = response.status_code in (401, 403)
