"""`par-supervisor reload`."""

import click

from apkg_tools.command_line import examples
from par_supervisor.cli.client import Client
from par_supervisor.cli.output import print_json, say
from par_supervisor.cli.parameters import json_option, with_client


@click.command(epilog=examples("par-supervisor reload"))
@json_option
@with_client
def reload(client: Client, as_json: bool) -> None:
    """Move the running PAR to the installed code and certificate.

    No call is lost, and workers stay up. If the new code can't start, the old serves on.
    """
    reloaded = client.json("POST", "/v1/reload")
    if as_json:
        print_json(reloaded)
        return
    say(f"Reloaded. PAR {reloaded['version']} now serves.")
    if names := reloaded["outdated"]:
        say(f"These agents' workers keep the code that they began with: {', '.join(names)}")
        say("To move one on: par-supervisor restart NAME")
