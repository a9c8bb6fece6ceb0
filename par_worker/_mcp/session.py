"""A session with the server, in whichever version of the protocol it speaks."""

import contextlib

from par_wire.errors import AgentError
from par_worker._exports.loading import LoadError
from par_worker._mcp.stdio import Json, StdioChannel

# The last version that begins with `initialize`. An older server answers with its own version,
# and all that PAR asks of it has stayed the same since the first, 2024-11-05.
_HANDSHAKE_VERSION = "2025-11-25"
_CLIENT = {"name": "par", "version": "1"}
# From this version on, there is no handshake, and each request says who sends it.
_STATELESS_META = {
    "io.modelcontextprotocol/protocolVersion": "2026-07-28",
    "io.modelcontextprotocol/clientInfo": _CLIENT,
    "io.modelcontextprotocol/clientCapabilities": {},
}
_MOST_PAGES = 1000


class Session:
    def __init__(self, channel: StdioChannel) -> None:
        self.capabilities: Json = {}
        self.instructions: str | None = None
        self._channel = channel
        self._envelope: Json = {}

    async def open(self) -> None:
        match about := await self._greet():
            case {"capabilities": dict(capabilities)}:
                self.capabilities = {k: v for k, v in capabilities.items() if v is not None}
        if isinstance(instructions := about.get("instructions"), str):
            self.instructions = instructions

    async def request(self, method: str, params: Json) -> Json:
        result = await self._channel.request(method, params | self._envelope)
        if result.pop("resultType", "complete") != "complete":
            message = "The MCP server asked its client for input, which PAR can't give."
            raise AgentError("tool_failed", message, 502)
        return result

    async def list_tools(self) -> list[Json]:
        tools: dict[str, Json] = {}
        params: Json = {}
        for _ in range(_MOST_PAGES):
            try:
                page = await self.request("tools/list", params)
            except AgentError:
                # Some servers have tools but don't announce them, so every server is asked.
                if "tools" in self.capabilities:
                    raise
                return []
            if not isinstance(listed := page.get("tools"), list):
                raise LoadError("The MCP server's reply to tools/list has no list of tools.")
            for tool in listed:
                if not (isinstance(tool, dict) and isinstance(tool.get("name"), str)):
                    raise LoadError(f"The MCP server lists a tool with no name: {tool!r:.200}")
                tools[tool["name"]] = tool
            if not page.get("nextCursor"):
                return list(tools.values())
            params = {"cursor": page["nextCursor"]}
        raise LoadError(f"The MCP server lists over {_MOST_PAGES:,} pages of tools.")

    async def _greet(self) -> Json:
        """The handshake comes first, since some older servers exit on a method they don't know."""
        offer = {"protocolVersion": _HANDSHAKE_VERSION, "capabilities": {}, "clientInfo": _CLIENT}
        try:
            about = await self.request("initialize", offer)
        except AgentError:
            self._envelope = {"_meta": _STATELESS_META}
            with contextlib.suppress(AgentError):
                return await self.request("server/discover", {})
            raise
        self._channel.notify("notifications/initialized", {})
        return about
