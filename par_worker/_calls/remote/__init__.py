"""`ctx.call` to the URL of a remote A2A agent. The SDK is loaded by the first such call."""

from __future__ import annotations

import asyncio
import os
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import TYPE_CHECKING

from par_wire.errors import AgentError
from par_wire.messages import CheckCall
from par_worker._calls.remote.hosted import SDK, HostedAgent
from par_worker._runtime.runtime import Peers, Runtime
from par_worker.context import OutgoingCall

if TYPE_CHECKING:
    from par_worker._calls.remote.agent import RemoteAgent

_TOKENS = "A2A_TOKENS"


class WithRemotes:
    """Sends calls to a URL to that remote agent, and all other calls to the local peers."""

    def __init__(self, local: Peers) -> None:
        self._local = local
        self._remotes: dict[str, RemoteAgent | HostedAgent] = {}
        self._loading = asyncio.Lock()

    async def call(self, call: OutgoingCall) -> str | bytes:
        peers = await self._remote(call) if "://" in call.agent else self._local
        return await peers.call(call)

    def stream(self, call: OutgoingCall) -> AsyncGenerator[str | bytes, None]:
        return self._stream_remote(call) if "://" in call.agent else self._local.stream(call)

    async def _stream_remote(self, call: OutgoingCall) -> AsyncGenerator[str | bytes, None]:
        remote = await self._remote(call)
        async with aclosing(remote.stream(call)) as items:
            async for item in items:
                yield item

    async def _remote(self, call: OutgoingCall) -> RemoteAgent | HostedAgent:
        url, runtime = call.agent.rstrip("/"), call.ctx.runtime
        listed = next((each for each in runtime.manifest.calls if each.rstrip("/") == url), None)
        if listed is None:
            message = f'Add {url[:200]} to `calls` in agent.yaml. "*" covers no URL.'
            raise AgentError("call_not_allowed", message, 403)
        if runtime.link is not None:  # The right may have been withdrawn since this worker began.
            await runtime.link.ask(CheckCall(listed, call.ctx.caller.principal))
        if url not in self._remotes:
            async with self._loading:
                if url not in self._remotes:
                    remote = await asyncio.to_thread(_load, url, runtime)
                    self._remotes[url] = remote
                    runtime.on_shutdown(remote.close)
        return self._remotes[url]


def _load(url: str, runtime: Runtime) -> RemoteAgent | HostedAgent:
    if runtime.sdks.needed_for(*SDK):
        return HostedAgent(runtime.sdks, url, _token_for(url), runtime.limits.body)

    from par_worker._calls.remote.agent import RemoteAgent

    return RemoteAgent(url, _token_for(url), runtime.limits.body)


def _token_for(url: str) -> str:
    """This URL's token. Tokens are keyed by URL, so editing `calls` can't send one elsewhere."""
    for entry in os.environ.get(_TOKENS, "").split(","):
        named, _, token = entry.partition("=")
        if named.strip().rstrip("/") == url:
            token = token.strip()
            if not (token.isascii() and token.isprintable()):
                message = f"{_TOKENS} must be one line of URL=TOKEN pairs, with commas between."
                raise AgentError("remote_misconfigured", message, 503)
            return token
    return ""
