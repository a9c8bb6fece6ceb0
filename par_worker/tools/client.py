"""One list of tools across all servers, and calls routed by name."""

import asyncio
import builtins
import difflib
import logging
import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from par_worker.tools.values import Tool, ToolError

if TYPE_CHECKING:
    from par_worker import Context
    from par_worker.tools.server import Server

DEFAULT_TIMEOUT = 300.0

logger = logging.getLogger(__name__)
_servers_by_worker: WeakKeyDictionary[object, list["Server"]] = WeakKeyDictionary()


class Tools:
    def __init__(self, ctx: "Context") -> None:
        self._ctx = ctx
        #: Why each server missing from the last `list()` is missing.
        self.problems: builtins.list[str] = []
        # Keep the names as this call listed them: they can shift when a server comes back up.
        self._listed: dict[str, tuple[Server, Tool]] = {}

    async def list(self) -> builtins.list[Tool]:
        """The tools of every server that answers. Raises only if servers are set and none does."""
        servers = await self._servers()
        outcomes = await asyncio.gather(*map(_refresh, servers))
        self.problems = [problem for problem in outcomes if problem]
        if servers and all(outcomes):
            raise ToolError("tool_server_unavailable", " ".join(self.problems), status=503)
        silent = [server for server, problem in zip(servers, outcomes, strict=True) if problem]
        self._listed = _routes(servers)
        return [
            tool.model_copy(update={"name": name})
            for name, (server, tool) in self._listed.items()
            if server not in silent
        ]

    async def call(
        self, name: str, arguments: Mapping[str, Any] | None = None, *, timeout: float | None = None
    ) -> Any:
        """Call a tool and return its result as a JSON value. It never runs twice."""
        servers = await self._servers()
        routes = _routes(servers) | self._listed
        if name not in routes:
            await self.list()
            routes = self._listed
        if name not in routes:
            raise self._unknown(name, routes)
        server, tool = routes[name]
        seconds = DEFAULT_TIMEOUT if timeout is None else timeout
        return await server.call(tool.name, dict(arguments or {}), seconds)

    def _unknown(self, name: str, known: Mapping[str, object]) -> ToolError:
        if self.problems:
            message = f"No server that answers has the tool {name!r}. {' '.join(self.problems)}"
            return ToolError("tool_server_unavailable", message, status=503)
        if known:
            nearest = difflib.get_close_matches(name, known, n=5, cutoff=0)
            fix = f"The nearest names are: {', '.join(nearest)}."
        else:
            fix = "Set MCP_SERVERS to a server that has it, and `model: true` in agent.yaml."
        return ToolError("unknown_tool", f"There is no tool {name!r}. {fix}", status=404)

    async def _servers(self) -> builtins.list["Server"]:
        runtime = self._ctx.runtime
        if runtime not in _servers_by_worker:
            # Importing the SDK takes most of a second, which other calls should not wait for.
            servers = await asyncio.to_thread(_configured_servers, dict(os.environ))
            if _servers_by_worker.setdefault(runtime, servers) is servers:
                for server in servers:
                    runtime.on_shutdown(server.close)
        return _servers_by_worker[runtime]


def _configured_servers(environment: Mapping[str, str]) -> list["Server"]:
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

    from par_worker.tools.server import Server

    return [Server(url, token) for url, token in zip(urls, tokens, strict=True)]


async def _refresh(server: "Server") -> str | None:
    try:
        await server.refresh()
    except ToolError as error:
        logger.warning("%s", error.message)
        return error.message
    return None


def _routes(servers: list["Server"]) -> dict[str, tuple["Server", Tool]]:
    """Gives each tool a unique name. A server that is down keeps its names from others."""
    routes: dict[str, tuple[Server, Tool]] = {}
    for position, server in enumerate(servers, start=1):
        for tool in server.tools:
            name = tool.name
            while name in routes:
                name = f"{name}_{position}"
            routes[name] = (server, tool)
    return routes
