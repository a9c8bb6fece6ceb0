"""One list of tools across all servers and agents, and calls routed by name."""

import asyncio
import builtins
import difflib
import logging
import os
from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from apkg_tools.manifest import ALL_AGENTS
from par_worker._runtime.sdk_process import SdkProcess
from par_worker.tools.agents import AgentTool
from par_worker.tools.hosted import SDK, HostedServer
from par_worker.tools.names import Callees, Route, routes_to
from par_worker.tools.values import Tool, ToolError, ToolServer

if TYPE_CHECKING:
    from par_worker import Context

DEFAULT_TIMEOUT = 300.0

logger = logging.getLogger(__name__)
_servers_by_worker: WeakKeyDictionary[object, list[ToolServer]] = WeakKeyDictionary()
_callees_by_worker: WeakKeyDictionary[object, Callees] = WeakKeyDictionary()


class Tools:
    def __init__(self, ctx: "Context") -> None:
        self._ctx = ctx
        #: Why each server missing from the last `list()` is missing.
        self.problems: builtins.list[str] = []
        # Keep the names as this call listed them: they can shift when a server comes back up.
        self._listed: dict[str, Route] = {}
        self._found: dict[str, Tool] = {}  # The same tools. A replay has these, and no routes.

    async def list(self) -> builtins.list[Tool]:
        """The tools of every source that answers. Raises only if servers are set and none does."""
        if steps := self._ctx.steps:
            stored = await steps.take(steps.begin("list tools", None), self._list_as_data)
            self._found = {name: Tool(**fields) for name, fields in stored["found"].items()}
            self.problems = stored["problems"]
            return [self._found[name] for name in stored["offered"]]
        servers, runtime = await self._servers(), self._ctx.runtime
        outcomes = await asyncio.gather(*map(_refresh, servers))
        callees = await runtime.describe_callees() if runtime.manifest.calls else {}
        _callees_by_worker[runtime] = callees
        self.problems = [problem for problem in outcomes if problem] + [
            f"{name} is in `calls`, but is not deployed on this supervisor."
            for name in runtime.manifest.calls
            if name not in callees and name != ALL_AGENTS and "://" not in name
        ]
        if servers and all(outcomes) and not any(callees.values()):
            raise ToolError("tool_server_unavailable", " ".join(self.problems), status=503)
        silent = [server for server, problem in zip(servers, outcomes, strict=True) if problem]
        self._listed = self._routes(servers)
        self._found = {name: route.tool for name, route in self._listed.items()}
        return [
            route.tool
            for name, route in self._listed.items()
            if name == route.tool.name and route.source not in silent
        ]

    def find(self, name: str) -> Tool | None:
        """The tool that any of its names stood for in the last `list()`."""
        return self._found.get(name)

    async def call(
        self, name: str, arguments: Mapping[str, Any] | None = None, *, timeout: float | None = None
    ) -> Any:
        """Call a tool and return its result as a JSON value. It is never retried."""
        if steps := self._ctx.steps:
            step = steps.begin(f"tool {name}", arguments or {})
            step.is_one_call = True
            return await steps.take(step, partial(self.call, name, arguments, timeout=timeout))
        route = self._listed.get(name) or self._routes(await self._servers()).get(name)
        if route is None:
            await self.list()
            route = self._listed.get(name)
        if route is None:
            raise self._unknown(name, {each.tool.name for each in self._listed.values()})
        given, seconds = dict(arguments or {}), DEFAULT_TIMEOUT if timeout is None else timeout
        if isinstance(route.source, AgentTool):
            return await route.source.call(self._ctx, given, seconds)
        return await route.source.call(route.own_name, given, seconds)

    async def _list_as_data(self) -> dict[str, Any]:
        offered = [tool.name for tool in await self.list()]
        found = {name: dict(tool) for name, tool in self._found.items()}
        return {"offered": offered, "found": found, "problems": self.problems}

    def _routes(self, servers: builtins.list[ToolServer]) -> dict[str, Route]:
        runtime = self._ctx.runtime
        return routes_to(servers, _callees_by_worker.get(runtime, {}), runtime.manifest)

    def _unknown(self, name: str, known: set[str]) -> ToolError:
        if self.problems:
            message = f"No server that answers has the tool {name!r}. {' '.join(self.problems)}"
            return ToolError("tool_server_unavailable", message, status=503)
        if known:
            nearest = difflib.get_close_matches(name, known, n=5, cutoff=0)
            fix = f"The nearest names are: {', '.join(nearest)}."
        else:
            fix = "Set MCP_SERVERS and `model: gateway`, or add the agent that has it to `calls`."
        return ToolError("unknown_tool", f"There is no tool {name!r}. {fix}", status=404)

    async def _servers(self) -> builtins.list[ToolServer]:
        runtime = self._ctx.runtime
        if runtime not in _servers_by_worker:
            # Importing the SDK takes most of a second, which other calls should not wait for.
            servers = await asyncio.to_thread(_configured_servers, dict(os.environ), runtime.sdks)
            if _servers_by_worker.setdefault(runtime, servers) is servers:
                for server in servers:
                    runtime.on_shutdown(server.close)
        return _servers_by_worker[runtime]


def _configured_servers(environment: Mapping[str, str], sdks: SdkProcess) -> list[ToolServer]:
    urls = [url.strip() for url in environment.get("MCP_SERVERS", "").split(",") if url.strip()]
    if not urls:
        return []
    given = environment.get("MCP_TOKENS", "").strip()
    tokens = [token.strip() for token in given.split(",")] if given else [""] * len(urls)
    if len(tokens) != len(urls):
        message = (
            f"MCP_TOKENS has {len(tokens)} entries and MCP_SERVERS has {len(urls)}. "
            "Give one for each server, empty where it needs none."
        )
        raise ToolError("tools_misconfigured", message, status=503)
    if sdks.needed_for(*SDK):
        return [HostedServer(sdks, url, token) for url, token in zip(urls, tokens, strict=True)]

    from par_worker.tools.server import Server

    return [Server(url, token) for url, token in zip(urls, tokens, strict=True)]


async def _refresh(server: ToolServer) -> str | None:
    try:
        await server.refresh()
    except ToolError as error:
        logger.warning("%s", error.message)
        return error.message
    return None
