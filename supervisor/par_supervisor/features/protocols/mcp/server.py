"""Stateless streamable HTTP, at /mcp for every agent and at /agents/NAME/mcp for one."""

import io
import json
from collections.abc import Callable, Mapping
from contextlib import AbstractAsyncContextManager, ExitStack
from dataclasses import replace
from functools import partial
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
    TextContent,
    Tool,
)
from pydantic_core import to_json
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from par_supervisor.agents.agent import ManagedAgent
from par_supervisor.api.dependencies import Services
from par_supervisor.api.listing import many_short_lived_objects
from par_supervisor.bodies import LARGE
from par_supervisor.bodies.memory import BODY_MEMORY, Lease
from par_supervisor.bodies.offload import offload
from par_supervisor.bodies.stand_ins import StandIns
from par_supervisor.bodies.transfer import ErrorWithLargeDetails, read_request, replaying
from par_supervisor.features.protocols.mcp import results
from par_supervisor.features.protocols.mcp.cancelling import (
    SESSION_HEADER,
    Cancellations,
    giving_session,
)
from par_supervisor.features.protocols.mcp.relay import add_relays, read_result
from par_supervisor.features.protocols.mcp.requests import field_of, split_request
from par_supervisor.features.protocols.mcp.tools import ExportTool, tools_of
from par_supervisor.gateway.calls import ExportCall, call_export
from par_wire.errors import AgentError
from par_wire.mcp import RAW, SEPARATOR
from par_wire.tickets import ANONYMOUS

PAGE = 200
_VERSION = version("par-supervisor")
# About what one parsed item takes besides its text, so that tiny ones are bounded too.
_ITEM_OVERHEAD = 64
_LONGEST_PROGRESS = 1000

Context = ServerRequestContext[Any]


class McpOverHttp:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._cancellations = Cancellations()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        access, limit = self._services.access, self._services.settings.max_body
        agent: ManagedAgent | None = scope["state"].get("agent")
        principal = access.identify(dict(scope["headers"]).get(b"authorization"))
        if agent is None and principal == ANONYMOUS and not access.open_mode:
            access.visible_agents(principal)  # A 401, unless some agent takes anonymous callers.
        session_id = dict(scope["headers"]).get(SESSION_HEADER)
        session = (principal, session_id) if session_id else None
        if session and scope["method"] == "GET":  # There are no notices to listen for.
            await Response(status_code=405, headers={"allow": "POST"})(scope, receive, send)
            return
        with BODY_MEMORY.lease(principal, agent.name if agent else "") as lease:
            cancellable = partial(self._cancellations.cancellable, session)
            toolbox = _Toolbox(self._services, scope, principal, lease, cancellable)
            body = await read_request(scope, receive, limit, lease)
            if len(body) > LARGE:
                body, toolbox.large_arguments = await offload(split_request, body)
            if session:
                self._cancellations.note(session, body)
            # Both last for one request, so its end cancels the call. The gateway has checked Host
            # and Origin, by the rules of every other route.
            manager = StreamableHTTPSessionManager(
                toolbox.server(), stateless=True, max_request_body_size=max(limit, len(body))
            )
            send_for_sdk = partial(toolbox.stand_ins.send, giving_session(body, send), lease=lease)
            with toolbox.until_sent:
                async with manager.run():
                    await manager.handle_request(scope, replaying(body, receive), send_for_sdk)


class _Toolbox:
    """The tools that one caller may use: of one agent, or of all."""

    def __init__(
        self,
        services: Services,
        scope: Scope,
        principal: str,
        lease: Lease,
        cancellable: Callable[[object], AbstractAsyncContextManager[None]],
    ) -> None:
        self._cancellable = cancellable
        self._access = services.access
        self._max_body = services.settings.max_body
        self._agent: ManagedAgent | None = scope["state"].get("agent")
        self._request_id: str = scope["state"]["request_id"]
        self._traceparent: bytes | None = dict(scope["headers"]).get(b"traceparent")
        self._principal = principal
        self._lease = lease
        # As JSON. The SDK has seen only their short values.
        self.large_arguments: bytes | None = None
        self.stand_ins = StandIns()
        self.until_sent = ExitStack()
        self.until_sent.callback(self._drop_bodies)

    def server(self) -> Server[Any]:
        about = self._agent.revision.manifest if self._agent else None
        hosted = self._agent.catalogue.mcp_server if self._agent else {}
        server: Server[Any] = Server(
            about.name if about else "par",
            version=about.version if about else _VERSION,
            description=about.description or None if about else None,
            instructions=hosted.get("instructions"),
            get_tool_input_schema=self._input_schema,
            on_list_tools=self._list,
            on_call_tool=self._call_until_cancelled,
        )
        add_relays(server, hosted.get("capabilities", []), self._relay_method, self.stand_ins)
        return server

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

    async def _call_until_cancelled(
        self, ctx: Context, params: CallToolRequestParams
    ) -> CallToolResult:
        async with self._cancellable(ctx.request_id):
            return await self._call(ctx, params)

    async def _call(self, ctx: Context, params: CallToolRequestParams) -> CallToolResult:
        tool = self._find(params.name)
        if tool is None:
            message = f"There is no tool {params.name[:200]!r} for this caller. List the tools."
            raise MCPError(INVALID_PARAMS, message)
        try:
            if tool.is_relayed:
                body = await self._input(tool, params.arguments or {})
                output = await self._relay(tool.agent, tool.export["name"], body)
                return await read_result(CallToolResult, output, self.stand_ins)
            return await self._success(tool, await self._output(tool, params.arguments or {}, ctx))
        except AgentError as error:
            return await self._failure(error)

    async def _relay_method(self, method: str, params: dict[str, Any]) -> bytes:
        assert self._agent is not None
        if self.large_arguments is not None:
            params["arguments"] = self.stand_ins.mark(self.large_arguments)
        body = b"".join(self.stand_ins.fill_in(to_json(params)))
        return await self._relay(self._agent, method, body)

    async def _relay(self, agent: ManagedAgent, name: str, body: bytes) -> bytes:
        call = replace(self._export_call(agent, name, body), prefix=RAW)
        return await call_export(self._access, call) or b"{}"

    def _export_call(self, agent: ManagedAgent, name: str, body: bytes) -> ExportCall:
        principal, lease, parent = self._principal, self._lease, self._traceparent
        return ExportCall(
            agent, name, body, principal, self._request_id, lease, None, "mcp", parent
        )

    async def _input(self, tool: ExportTool, arguments: dict[str, Any]) -> bytes:
        field, large, self.large_arguments = tool.input_field, self.large_arguments, None
        if large is None:
            return to_json(arguments.get(field) if field else arguments)
        return await offload(field_of, large, field) if field else large

    async def _output(self, tool: ExportTool, arguments: dict[str, Any], ctx: Context) -> bytes:
        items, count = io.BytesIO(), 0

        async def keep(item: bytes) -> None:
            nonlocal count
            count += 1
            self._check_size(size := items.tell() + len(item) + count * _ITEM_OVERHEAD)
            await self._lease.cover(size)
            items.writelines((b"," if count > 1 else b"[", item))
            progress = item[:_LONGEST_PROGRESS].decode(errors="ignore")
            await ctx.session.report_progress(count, message=progress)

        call = self._export_call(
            tool.agent, tool.export["name"], await self._input(tool, arguments)
        )
        if (output := await call_export(self._access, call, keep)) is None:
            items.write(b"]" if count else b"[]")
            return items.getvalue()
        self._check_size(len(output))
        return output

    async def _success(self, tool: ExportTool, output: bytes) -> CallToolResult:
        if len(output) <= LARGE:
            content, value = results.content_of(output), json.loads(output)
            field = tool.output_field(isinstance(value, dict))
        else:
            blocks, repaired, is_object = await offload(results.rendered, output)
            content = [{"type": "text", "text": self.stand_ins.mark(blocks, b"{}")}]
            field = tool.output_field(is_object)
            value = {self.stand_ins.mark(repaired or output, b"{}"): ""}
        structured = {field: value} if field else value
        return CallToolResult.model_validate({"content": content, "structuredContent": structured})

    async def _failure(self, error: AgentError) -> CallToolResult:
        text = f"{error.code}: {error.message}"
        if error.code != "invalid_input":  # Whose message already lists its details.
            if isinstance(error, ErrorWithLargeDetails):
                in_full = await offload(results.error_text, error.details_json, text)
                text = self.stand_ins.mark(in_full)
            elif error.details is not None:
                text += f"\n{json.dumps(error.details, default=str)}"
        return CallToolResult(content=[TextContent(text=text)], is_error=True)

    def _drop_bodies(self) -> None:
        """Free them now, since the SDK's reference cycles keep this object after its request."""
        self.large_arguments = None
        self.stand_ins.clear()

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
        if self._agent is None:
            return next((tool for tool in tools if tool.name == name), None)
        return next((tool for tool in tools if name in (tool.name, tool.export["name"])), None)
