"""Stateless streamable HTTP, at /mcp for every agent and at /agents/NAME/mcp for one."""

from collections.abc import Mapping
from contextlib import ExitStack
from importlib.metadata import version
from typing import Any

from mcp import MCPError
from mcp.server import Server, ServerRequestContext
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp.types import (
    INVALID_PARAMS,
    CallToolRequestParams,
    CallToolResult,
    ListToolsResult,
    PaginatedRequestParams,
    Tool,
)
from pydantic_core import to_json
from starlette.types import Receive, Scope, Send

from par_supervisor.agents.agent import ManagedAgent
from par_supervisor.api.dependencies import Parts
from par_supervisor.api.short_lived import many_short_lived_objects
from par_supervisor.gateway.calls import ExportCall, call_export
from par_supervisor.protocols.bodies import replaying, whole_body
from par_supervisor.protocols.mcp import results
from par_supervisor.protocols.mcp.tools import SEPARATOR, ExportTool, tools_of
from par_worker.errors import AgentError
from par_worker.tickets import ANONYMOUS

PAGE = 200
_VERSION = version("par-supervisor")
# About what one parsed item takes besides its text, so that tiny ones are bounded too.
_ITEM_OVERHEAD = 64

Context = ServerRequestContext[Any]


class McpOverHttp:
    def __init__(self, parts: Parts) -> None:
        self._parts = parts

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        access, limit = self._parts.access, self._parts.settings.max_body
        agent: ManagedAgent | None = scope["state"].get("agent")
        principal = access.identify(dict(scope["headers"]).get(b"authorization"))
        if agent is None and principal == ANONYMOUS and not access.open_mode:
            access.visible_agents(principal)  # A 401, unless some agent takes anonymous callers.
        receive = replaying(await whole_body(scope, receive, limit), receive)
        toolbox = _Toolbox(self._parts, agent, principal, scope["state"]["request_id"])
        toolbox.traceparent = dict(scope["headers"]).get(b"traceparent")
        # Both last for one request, so its end cancels the call. The gateway has checked Host and
        # Origin, by the rules of every other route.
        manager = StreamableHTTPSessionManager(
            toolbox.server(), stateless=True, max_request_body_size=limit
        )
        with toolbox.until_sent:
            async with manager.run():
                await manager.handle_request(scope, receive, send)


class _Toolbox:
    """The tools that one caller may use: of one agent, or of all."""

    def __init__(
        self, parts: Parts, agent: ManagedAgent | None, principal: str, request_id: str
    ) -> None:
        self._access = parts.access
        self._max_body = parts.settings.max_body
        self._agent = agent
        self._principal = principal
        self._request_id = request_id
        self.traceparent: bytes | None = None
        self.until_sent = ExitStack()

    def server(self) -> Server[Any]:
        about = self._agent.revision.manifest if self._agent else None
        return Server(
            about.name if about else "par",
            version=about.version if about else _VERSION,
            description=about.description or None if about else None,
            get_tool_input_schema=self._input_schema,
            on_list_tools=self._list,
            on_call_tool=self._call,
        )

    async def _list(self, _: Context, params: PaginatedRequestParams | None) -> ListToolsResult:
        """A page holds whole agents. Its cursor is the name of the next."""
        self.until_sent.enter_context(many_short_lived_objects())
        first = (params.cursor if params else None) or ""
        agents = [self._agent] if self._agent else self._access.visible_agents(self._principal)
        page: list[Tool] = []
        for agent in agents:
            if len(page) >= PAGE:
                return ListToolsResult(tools=page, next_cursor=agent.name)
            if agent.name >= first:
                page += [t.definition() for t in tools_of(agent, qualified=self._agent is None)]
        return ListToolsResult(tools=page)

    async def _call(self, ctx: Context, params: CallToolRequestParams) -> CallToolResult:
        tool = self._find(params.name)
        if tool is None:
            message = f"There is no tool {params.name[:200]!r} for this caller. List the tools."
            raise MCPError(INVALID_PARAMS, message)
        body = to_json(tool.input_for(params.arguments or {}))
        name, parent = tool.export["name"], self.traceparent
        call = ExportCall(
            tool.agent, name, body, self._principal, self._request_id, None, "mcp", parent
        )
        try:
            return results.success(tool, await self._output(call, ctx))
        except AgentError as error:
            return results.failure(error)

    async def _output(self, call: ExportCall, ctx: Context) -> bytes:
        items: list[bytes] = []
        size = 0

        async def keep(item: bytes) -> None:
            nonlocal size
            self._check_size(size := size + len(item) + _ITEM_OVERHEAD)
            items.append(item)
            await ctx.session.report_progress(len(items), message=results.progress_message(item))

        if (output := await call_export(self._access, call, keep)) is None:
            return b"[%s]" % b",".join(items)
        self._check_size(len(output))
        return output

    def _check_size(self, size: int) -> None:
        if size > self._max_body:
            message = f"The result is over {self._max_body:,} bytes. Ask less, or raise --max-body."
            raise AgentError("too_large", message, 413)

    def _input_schema(self, name: str) -> Mapping[str, Any] | None:
        """Without this, the SDK would list every agent's tools at each call."""
        tool = self._find(name)
        return tool.definition().input_schema if tool else None

    def _find(self, name: str) -> ExportTool | None:
        """What a caller may not use looks like what does not exist."""
        try:
            owner = name.partition(SEPARATOR)[0]
            agent = self._agent or self._access.agent_for(owner, self._principal)
        except AgentError:
            return None
        tools = tools_of(agent, qualified=self._agent is None)
        return next((tool for tool in tools if tool.name == name), None)
