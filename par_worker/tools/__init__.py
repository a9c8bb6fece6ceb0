"""`ctx.tools`: the tools of the MCP servers in MCP_SERVERS, and of the agents in `calls`."""

from par_worker.tools.client import Tools
from par_worker.tools.values import Tool, ToolError

__all__ = ["Tool", "ToolError", "Tools"]
