"""What callers of `ctx.tools` get back. Nothing here needs the MCP SDK."""

from typing import Any

from pydantic import BaseModel, ConfigDict

from par_worker import AgentError


class Tool(BaseModel):
    model_config = ConfigDict(frozen=True)

    name: str
    description: str
    input_schema: dict[str, Any]
    read_only: bool
    server: str

    def for_model(self) -> dict[str, Any]:
        """The form that `ctx.model.complete(tools=...)` takes."""
        return {"name": self.name, "description": self.description, "parameters": self.input_schema}


class ToolError(AgentError):
    """A tool failed, or its server could not be reached. `code` says which."""
