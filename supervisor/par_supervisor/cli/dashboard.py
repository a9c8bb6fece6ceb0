"""`par-supervisor dashboard`."""

import click

from apkg_tools.command_line import examples
from par_supervisor.cli.client import Client
from par_supervisor.cli.output import say
from par_supervisor.cli.parameters import optional_agent_argument, with_client


@click.command(epilog=examples("par-supervisor dashboard", "par-supervisor dashboard my-agent"))
@optional_agent_argument(help="Link to this agent's own page instead.")
@with_client
def dashboard(client: Client, name: str | None) -> None:
    """Print a link that signs a browser in to the dashboard.

    It works once, within 10 minutes, and gives the rights of the token that asked for it.
    """
    say(client.json("POST", "/v1/session/links", {"agent": name})["url"])
