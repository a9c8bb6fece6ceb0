"""The tools that one agent has, built-in and MCP alike."""

import difflib
import json
import re
from collections.abc import Container
from typing import Any

from par_react.actions.base import BuiltIn, Output, Tool, ToolContext
from par_react.actions.control import Delegate, Finish
from par_react.actions.reading import READING, ReadOutput
from par_react.actions.running import RUNNING
from par_react.actions.writing import EditFile, WriteFile
from par_react.child import ChildFailed
from par_react.errors import ActionFailed
from par_react.replies import Action, encodable
from par_worker import AgentError
from par_worker.tools import Tool as McpTool
from par_worker.tools import ToolError

WRITING: list[type[BuiltIn]] = [EditFile, WriteFile]
BUILT_IN = {kind.name: kind.tool() for kind in READING + WRITING + RUNNING + [Delegate, Finish]}
ALWAYS_OFFERED = (Finish.name, ReadOutput.name)


class Toolbox:
    def __init__(self, context: ToolContext, *, is_worker: bool) -> None:
        self.context = context
        can_write = context.run.persona.can_write
        self._refusals = {Delegate.name: "A worker can't delegate."} if is_worker else {}
        if not can_write:
            self._refusals |= {kind.name: "You are read-only." for kind in WRITING}
        if not context.run.can_run_code:
            self._refusals |= {kind.name: "You can't run code." for kind in RUNNING}
        self.tools = {name: tool for name, tool in BUILT_IN.items() if name not in self._refusals}
        for listed in context.run.mcp_tools:
            if can_write or listed.read_only:
                name = _free_name(listed.name, {*BUILT_IN, *self.tools})
                self.tools[name] = _from_mcp(name, listed)
        if (given := context.run.settings.tools) is not None:
            self.tools = {n: t for n, t in self.tools.items() if n in (*given, *ALWAYS_OFFERED)}

    async def perform(self, action: Action) -> Output:
        try:
            if action.problem:
                raise ActionFailed(f"{action.problem} Nothing was run. Send the call again.")
            return await self._find(action.name).perform(self.context, action.input)
        except (ActionFailed, ToolError, ChildFailed) as error:
            return Output(f"Error: {error}", ok=False)
        except AgentError as error:
            if error.code != "too_large":  # A durable run could not store the result.
                raise
            return Output("Error: it ran, but its result is too large. Ask for less.", ok=False)

    def _find(self, name: str) -> Tool:
        if name in self.tools:
            return self.tools[name]
        nearest = difflib.get_close_matches(name[:100], self.tools, n=12, cutoff=0)
        why = self._refusals.get(name, f"There is no tool {name[:100]!r}.")
        raise ActionFailed(f"{why} Your tools include: {', '.join(nearest)}.")


def _free_name(name: str, taken: Container[str]) -> str:
    """An unused tool name that model APIs accept: up to 64 letters, digits, `_` and `-`."""
    free = re.sub(r"[^A-Za-z0-9_-]", "_", name)[:64]
    number = 1
    while free in taken:
        free = f"mcp{number}_{free}"[:64]
        number += 1
    return free


def _from_mcp(name: str, listed: McpTool) -> Tool:
    async def perform(context: ToolContext, given: dict[str, Any]) -> Output:
        value = await context.run.ctx.tools.call(listed.name, given)
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        return Output(encodable(text) or "Done, with no output.")

    return Tool(name, " ".join(listed.description.split())[:1000], listed.input_schema, perform)
