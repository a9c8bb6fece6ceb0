"""Shell completion of the names of agents and their exports, from the running supervisor."""

import http.client
import os
import socket
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
from click.shell_completion import CompletionItem

from par_supervisor.cli.client import Client
from par_supervisor.core.settings import default_data_dir
from par_wire.errors import AgentError

_PATIENCE = 2.0


class _Completed(click.types.StringParamType):
    def __init__(self, complete: Callable[[click.Context, str], list[CompletionItem]]) -> None:
        self._complete = complete

    def shell_complete(
        self, ctx: click.Context, param: click.Parameter, incomplete: str
    ) -> list[CompletionItem]:
        return self._complete(ctx, incomplete)


def _deployed(ctx: click.Context) -> list[dict[str, Any]]:
    """Nothing, and no error in the middle of a command line, if no supervisor answers."""
    socket.setdefaulttimeout(_PATIENCE)
    data_dir = ctx.params.get("data_dir") or os.environ.get("PAR_DATA_DIR") or default_data_dir()
    try:
        return list(Client(ctx.params.get("url"), Path(data_dir)).json("GET", "/agents")["agents"])
    except (click.ClickException, AgentError, OSError, http.client.HTTPException, ValueError):
        return []


def _agents(ctx: click.Context, begun: str) -> list[CompletionItem]:
    return [CompletionItem(a["name"]) for a in _deployed(ctx) if a["name"].startswith(begun)]


def _exports(ctx: click.Context, begun: str) -> list[CompletionItem]:
    return [
        CompletionItem(export["name"])
        for agent in _deployed(ctx)
        if agent["name"] == ctx.params.get("name")
        for export in agent["exports"]
        if export["name"].startswith(begun)
    ]


def _files(ctx: click.Context, begun: str) -> list[CompletionItem]:
    return [CompletionItem(begun, type="file")]


_BY_PARAMETER = {
    **dict.fromkeys(("name", "agent", "agents"), _agents),
    "export": _exports,
    "source": _files,
}


def add_completion(command: click.Command) -> None:
    """Commands agree on what their parameters are called, so that is what this goes by."""
    for param in command.params:
        if param.name in _BY_PARAMETER and param.type is click.STRING:
            param.type = _Completed(_BY_PARAMETER[param.name])
    for subcommand in command.commands.values() if isinstance(command, click.Group) else ():
        add_completion(subcommand)
