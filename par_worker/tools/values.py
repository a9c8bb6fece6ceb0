"""What callers of `ctx.tools` get back. Nothing here needs the MCP SDK."""

from typing import Any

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

    def for_model(self) -> dict[str, Any]:
        """The form that `ctx.model.complete(tools=...)` takes."""
        name = self.alias or self.name
        return {"name": name, "description": self.description, "parameters": self.input_schema}


class ToolError(AgentError):
    """A tool failed, or its server could not be reached. `code` says which."""
