"""Shell completion of the names of agents and their exports, from the running supervisor."""

import http.client
import os
import socket
from pathlib import Path
from typing import Any

import click

from apkg_tools.local_supervisor import default_data_dir
from par_supervisor.cli.client import Client
from par_wire.errors import AgentError

_TIMEOUT = 2.0


def complete_agent(ctx: click.Context, param: click.Parameter, begun: str) -> list[str]:
    return [agent["name"] for agent in _deployed(ctx) if agent["name"].startswith(begun)]


def complete_export(ctx: click.Context, param: click.Parameter, begun: str) -> list[str]:
    return [
        export["name"]
        for agent in _deployed(ctx)
        if agent["name"] == ctx.params.get("name")
        for export in agent["exports"]
        if export["name"].startswith(begun)
    ]


def _deployed(ctx: click.Context) -> list[dict[str, Any]]:
    """Nothing, and no error in the middle of a command line, if no supervisor answers."""
    socket.setdefaulttimeout(_TIMEOUT)
    data_dir = ctx.params.get("data_dir") or os.environ.get("PAR_DATA_DIR") or default_data_dir()
    try:
        return list(Client(ctx.params.get("url"), Path(data_dir)).json("GET", "/agents")["agents"])
    except (click.ClickException, AgentError, OSError, http.client.HTTPException, ValueError):
        return []
