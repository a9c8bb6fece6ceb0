"""An MCP server that is reached through the SDK process, as the project can't load the SDK."""

from typing import Any

from par_wire.errors import AgentError
from par_worker._runtime.sdk_process import SdkProcess
from par_worker.tools.values import Tool, ToolError, server_label

SDK = ("mcp>=2.4,<3", "httpx2>=2.18,<3")


class HostedServer:
    """Stands in for `Server`, which runs in that process."""

    def __init__(self, process: SdkProcess, url: str, token: str) -> None:
        self.label = server_label(url)
        self.tools: list[Tool] = []
        self._process = process
        self._server = [url, token]

    async def refresh(self) -> None:
        self.tools = [Tool(**tool) for tool in await self._ask("list_tools")]

    async def call(self, name: str, arguments: dict[str, Any], timeout: float) -> Any:
        return await self._ask("call_tool", name=name, arguments=arguments, timeout=timeout)

    async def close(self) -> None:
        """The process closes its own connections as it ends."""

    async def _ask(self, operation: str, **given: Any) -> Any:
        try:
            return await self._process.call(operation, server=self._server, **given)
        except AgentError as error:
            raise ToolError(error.code, error.message, error.status, error.details) from None
