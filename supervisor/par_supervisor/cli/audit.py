"""`par-supervisor audit`: who changed what, and when."""

import json
from typing import Any
from urllib.parse import urlencode

import click

from apkg_tools.command_line import examples
from par_supervisor.cli.client import Client
from par_supervisor.cli.output import print_json, print_table, say
from par_supervisor.cli.parameters import json_option, optional_agent_argument, with_client


@click.command(epilog=examples("par-supervisor audit", "par-supervisor audit my-agent --limit 10"))
@optional_agent_argument(help="Only this agent, which may have been removed.")
@click.option(
    "--limit", type=click.IntRange(1, 1000), default=50, show_default=True, help="How many events."
)
@click.option("--before", type=click.IntRange(0), metavar="ID", help="Only events before this one.")
@json_option
@with_client
def audit(client: Client, name: str | None, limit: int, before: int | None, as_json: bool) -> None:
    """Show who changed or answered what, newest first."""
    wanted = {"agent": name, "limit": limit, "before": before}
    query = urlencode({key: value for key, value in wanted.items() if value is not None})
    page = client.json("GET", f"/v1/audit?{query}")
    if as_json:
        print_json(page)
    elif page["events"]:
        print_table(
            ["TIME (UTC)", "WHO", "ACTION", "AGENT", "DETAILS"], list(map(_row, page["events"]))
        )
        if page["next"]:
            say(f"For earlier events, add: --before {page['next']}", err=True)
    else:
        say(f"No events are recorded{f' for {name}' if name else ''}.")


def _row(event: dict[str, Any]) -> list[str]:
    details = [
        f"{key}={value if isinstance(value, str) else json.dumps(value)}"
        for key, value in event["details"].items()
        if key != "digest"  # It would fill the line. --json has it.
    ]
    failure = [f"FAILED ({event['error']})"] if event["error"] else []
    return [
        event["time"][:19].replace("T", " "),
        f"token:{event['label']}" if event["label"] else event["principal"],
        event["action"],
        event["agent"] or "-",
        " ".join(" ".join(failure + details).split()),
    ]
