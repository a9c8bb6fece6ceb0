"""What callers of `ctx.tools` get back. Nothing here needs the MCP SDK."""

import contextlib
from typing import Any, Protocol
from urllib.parse import urlsplit

from pydantic import BaseModel, ConfigDict, Field

from par_worker import AgentError


class Tool(BaseModel):
    model_config = ConfigDict(frozen=True)

    name: str
    description: str
    input_schema: dict[str, Any]
    read_only: bool
    server: str
    # The name for models, if they would refuse `name`.
    alias: str | None = Field(None, exclude=True)
    # For an agent's export: its name there, and the schema of what `call` returns.
    export: str | None = Field(None, exclude=True)
    output_schema: dict[str, Any] = Field({}, exclude=True)
    internal: bool = Field(False, exclude=True)

    def for_model(self) -> dict[str, Any]:
        """The form that `ctx.model.complete(tools=...)` takes."""
        name = self.alias or self.name
        return {"name": name, "description": self.description, "parameters": self.input_schema}


class ToolError(AgentError):
    """A tool failed, or its server could not be reached. `code` says which."""


class ToolServer(Protocol):
    """An MCP server, reached from this process or from the SDK process."""

    label: str
    tools: list[Tool]

    async def refresh(self) -> None: ...

    async def call(self, name: str, arguments: dict[str, Any], timeout: float) -> Any: ...

    async def close(self) -> None: ...


def server_label(url: str) -> str:
    """The server's origin, for messages. The other parts of a URL often hold a key."""
    with contextlib.suppress(ValueError):
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname:
            return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"
    message = "Each entry of MCP_SERVERS must be a URL such as http://127.0.0.1:9000/mcp."
    raise ToolError("tools_misconfigured", message, status=503)
