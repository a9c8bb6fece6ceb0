"""Gives each tool a name of its own, and one that models accept."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from apkg_tools.manifest import Manifest
from par_wire.mcp import plain_names
from par_wire.messages import ExportFacts
from par_worker.tools.agents import AgentTool
from par_worker.tools.values import Tool, ToolServer

Callees = dict[str, list[ExportFacts]]
# What OpenAI, Anthropic and Gemini all accept.
_FOR_MODELS = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")


class Route(NamedTuple):
    tool: Tool
    source: ToolServer | AgentTool
    own_name: str  # What its source calls it.


def routes_to(servers: Sequence[ToolServer], callees: Callees, own: Manifest) -> dict[str, Route]:
    """By every name that a call may use. A server that is down keeps its names from others."""
    routes: dict[str, Route] = {}

    def add(name: str, suffix: str, route: Route) -> None:
        while name in routes:
            name += suffix
        routes[name] = route

    for position, server in enumerate(servers, start=1):
        for tool in server.tools:
            add(tool.name, f"_{position}", Route(tool, server, tool.name))
    for agent in dict.fromkeys([*own.calls, *(name for name in callees if name != own.name)]):
        for export in callees.get(agent, ()):
            tool = (source := AgentTool(agent, export)).tool
            # Under "*" names are in full, so that a newly deployed agent can't take another's.
            short = agent in own.calls and tool.name not in routes
            add(tool.name if short else source.full_name, "_", Route(tool, source, export.name))
    return _with_other_names(routes)


def _with_other_names(routes: dict[str, Route]) -> dict[str, Route]:
    aliases = plain_names(routes, _FOR_MODELS)
    named: dict[str, Route] = {}
    for name, route in routes.items():
        update = {"name": name, "alias": None if aliases[name] == name else aliases[name]}
        named[name] = route._replace(tool=route.tool.model_copy(update=update))
    for name in routes:
        named[aliases[name]] = named[name]
    for name, route in routes.items():
        if isinstance(route.source, AgentTool):
            named.setdefault(route.source.full_name, named[name])
    return named
