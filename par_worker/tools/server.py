"""One MCP server: its tools, its current connection, and what each failure means."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import httpx2
from mcp import Client
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError
from mcp.types import ContentBlock, TextContent
from pydantic import ValidationError

from par_worker.tools.connection import CLOSE_SECONDS, ConnectFailed, Connection
from par_worker.tools.results import result_value, text_value
from par_worker.tools.values import Tool, ToolError, server_label

LIST_SECONDS = 30.0
MOST_PAGES = 1000

T = TypeVar("T")


class Server:
    def __init__(self, url: str, token: str) -> None:
        self.label = server_label(url)
        self.tools: list[Tool] = []
        self._url = url
        self._token = token
        self._connections: list[Connection] = []

    async def refresh(self) -> None:
        self.tools = await self._request("listing its tools", self._list_pages, LIST_SECONDS)

    async def call(self, name: str, arguments: dict[str, Any], timeout: float) -> Any:
        result = await self._request(
            f"the call of {name}", lambda client: client.call_tool(name, arguments), timeout
        )
        if result.is_error:
            said = " ".join(block.text for block in result.content if block.type == "text")
            raise ToolError("tool_failed", f"The tool {name} failed: {said}", status=502)
        blocks = [_block_value(block) for block in result.content]
        return result_value(blocks, result.structured_content)

    async def close(self) -> None:
        for connection in self._connections:
            connection.retire()
        if tasks := [connection.task for connection in self._connections]:
            _, busy = await asyncio.wait(tasks, timeout=CLOSE_SECONDS)
            for task in busy:
                task.cancel()
            await asyncio.wait(tasks)

    async def _list_pages(self, client: Client) -> list[Tool]:
        tools: dict[str, Tool] = {}
        cursor = None
        for _ in range(MOST_PAGES):
            page = await client.list_tools(cursor=cursor)
            for tool in page.tools:
                tools[tool.name] = Tool(
                    name=tool.name,
                    description=tool.description or "",
                    input_schema=tool.input_schema,
                    read_only=bool(tool.annotations and tool.annotations.read_only_hint),
                    server=self.label,
                )
            if not page.next_cursor:
                return list(tools.values())
            if page.next_cursor == cursor:
                break
            cursor = page.next_cursor
        raise self._error("tool_server_unavailable", 503, "lists pages of tools without end.")

    async def _request(
        self, activity: str, send: Callable[[Client], Awaitable[T]], timeout: float
    ) -> T:
        connection = self._connection()
        try:
            async with asyncio.timeout(timeout):
                try:
                    async with connection.use() as client:
                        return await send(client)
                except SessionNotFoundError:
                    # The server restarted and rejected the request unread, so it is safe to resend.
                    connection.retire()
                    connection = self._connection()
                    async with connection.use() as client:
                        return await send(client)
        except TimeoutError:
            problem = f"did not finish {activity} in {timeout:g} s. It may still do so."
            raise self._error("tool_timeout", 504, problem) from None
        except (ConnectFailed, MCPError, ValidationError) as error:
            raise self._explain(error, activity, connection) from error

    def _explain(self, error: Exception, activity: str, connection: Connection) -> ToolError:
        if connection.refused_credentials:
            problem = "refused the credentials. Give its token in MCP_TOKENS."
            return self._error("tool_server_unavailable", 503, problem)
        never_sent = (httpx2.ConnectError, httpx2.ConnectTimeout)
        if isinstance(error, ConnectFailed) or isinstance(error.__cause__, never_sent):
            connection.retire()
            problem = (
                f"can't be reached ({_reason(error.__cause__)}). "
                "Check that it runs, and that MCP_SERVERS has its streamable HTTP URL."
            )
            return self._error("tool_server_unavailable", 503, problem)
        if isinstance(error, ConnectionClosedError):
            connection.retire()
            problem = f"went away during {activity}. It may have acted, so nothing was sent again."
            return self._error("tool_connection_lost", 502, problem)
        return self._error("tool_failed", 502, f"failed {activity}: {_reason(error)}")

    def _error(self, code: str, status: int, problem: str) -> ToolError:
        return ToolError(code, f"The MCP server {self.label} {problem}", status=status)

    def _connection(self) -> Connection:
        self._connections = [each for each in self._connections if not each.task.done()]
        if not self._connections or self._connections[-1].retired:
            self._connections.append(Connection(self._url, self._token))
        return self._connections[-1]


def _reason(error: BaseException | None) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error.message if isinstance(error, MCPError) else type(error).__name__


def _block_value(block: ContentBlock) -> Any:
    if isinstance(block, TextContent):
        return text_value(block.text)
    return block.model_dump(mode="json", exclude_none=True)
