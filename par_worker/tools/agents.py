"""The exports of an agent in `calls`, as tools."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from par_wire.errors import CallError
from par_wire.mcp import SEPARATOR
from par_wire.messages import ExportFacts
from par_wire.schemas import INPUT, as_object, needs_wrapping, root_of, without_models
from par_worker.tools.values import Tool, ToolError

if TYPE_CHECKING:
    from par_worker import Context

_NOT_REACHED = "tool_server_unavailable", 503
# By the code of the call's error. Any other is the tool's own failure.
_ERRORS = {
    **dict.fromkeys(
        ("unavailable", "overloaded", "unknown_agent", "call_not_allowed"), _NOT_REACHED
    ),
    **dict.fromkeys(
        ("worker_died", "worker_hung", "stopped", "replaced"), ("tool_connection_lost", 502)
    ),
    "unknown_export": ("unknown_tool", 404),
    "timeout": ("tool_timeout", 504),
}


@dataclass(frozen=True)
class AgentTool:
    agent: str
    export: ExportFacts

    @property
    def full_name(self) -> str:
        return f"{self.agent}{SEPARATOR}{self.export.name}"

    @property
    def tool(self) -> Tool:
        """The tool of an `mcp_server` has the name that its server gave it."""
        own = self.export.mcp or {}
        hints = own.get("annotations")
        output = root_of(self.export.output_schema)
        if self.export.streaming:
            item, models = without_models(output)
            output = {"type": "array", "items": item, **models}
        return Tool(
            name=own.get("name", self.export.name),
            description=self.export.description,
            input_schema=as_object(root_of(self.export.input_schema), INPUT),
            read_only=isinstance(hints, dict) and hints.get("readOnlyHint") is True,
            server=self.agent,
            export=self.export.name,
            output_schema=output,
            internal=self.export.internal,
        )

    async def call(self, ctx: "Context", arguments: dict[str, Any], timeout: float) -> Any:
        wrapped = needs_wrapping(root_of(self.export.input_schema))
        call = self.agent, self.export.name, arguments.get(INPUT) if wrapped else arguments
        try:
            if self.export.streaming:
                return [item async for item in ctx.stream(*call, timeout=timeout)]
            return await ctx.call(*call, timeout=timeout)
        except CallError as error:
            code, status = _ERRORS.get(error.code, ("tool_failed", 502))
            message = f"The tool {self.export.name} of {self.agent} failed: {error.message}"
            raise ToolError(code, message, status, error.uncaught().details) from None
