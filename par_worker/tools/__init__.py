"""`ctx.tools`: the tools of the MCP servers named in MCP_SERVERS."""

from par_worker.tools.client import Tools
from par_worker.tools.values import Tool, ToolError

__all__ = ["Tool", "ToolError", "Tools"]
