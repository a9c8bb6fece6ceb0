"""A remote agent that is reached through the SDK process, as the project can't load the SDK."""

from collections.abc import AsyncGenerator
from typing import Any

from par_worker._runtime.sdk_process import SdkProcess
from par_worker.context import OutgoingCall

SDK = ("a2a-sdk>=1.4,<2", "httpx2>=2.18,<3")


class HostedAgent:
    """Stands in for `RemoteAgent`, which runs in that process."""

    def __init__(self, process: SdkProcess, url: str, token: str, largest_reply: int) -> None:
        self._process = process
        self._remote = [url, token, largest_reply]

    async def call(self, call: OutgoingCall) -> str:
        return str(await self._process.call("call_remote", **self._arguments(call)))

    def stream(self, call: OutgoingCall) -> AsyncGenerator[str, None]:
        return self._process.stream("stream_remote", **self._arguments(call))

    async def close(self) -> None:
        """The process closes its own connections as it ends."""

    def _arguments(self, call: OutgoingCall) -> dict[str, Any]:
        about = {"depth": call.ctx.depth, "export": call.export, "timeout": call.timeout}
        return {"remote": self._remote, "body": call.body.decode(), **about}
