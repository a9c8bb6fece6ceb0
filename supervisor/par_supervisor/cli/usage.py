"""`par-supervisor usage`: who spent what on models."""

from typing import Any
from urllib.parse import urlencode

import click

from apkg_tools.command_line import examples
from par_supervisor.cli.client import Client
from par_supervisor.cli.output import print_json, print_table, say
from par_supervisor.cli.parameters import json_option, optional_agent_argument, with_client

_COUNTS = {
    "requests": "REQUESTS",
    "input_tokens": "INPUT",
    "cached_tokens": "CACHED",
    "output_tokens": "OUTPUT",
}


@click.command(
    epilog=examples("par-supervisor usage", "par-supervisor usage my-agent --by day --days 7")
)
@optional_agent_argument(help="Only this agent.")
@click.option(
    "--by",
    type=click.Choice(["agent", "model", "principal", "day"]),
    multiple=True,
    help="What to sum by. Repeatable.  [default: agent and model]",
)
@click.option(
    "--days",
    type=click.IntRange(1, 3650),
    default=30,
    show_default=True,
    help="How many UTC days, ending with today.",
)
@json_option
@with_client
def usage(client: Client, name: str | None, by: tuple[str, ...], days: int, as_json: bool) -> None:
    """Show the tokens and money that agents have spent on models."""
    groups = list(dict.fromkeys(by)) or ["agent", "model"]
    query = urlencode({"by": groups, "days": days, **({"agent": name} if name else {})}, doseq=True)
    found = client.json("GET", f"/v1/usage?{query}")
    if as_json:
        print_json(found)
        return
    if not (rows := found["usage"]):
        say(f"Nothing was spent since {found['since']} (UTC).")
        return
    if "principal" in groups:
        tokens = client.json("GET", "/v1/tokens")["tokens"]
        labels = {f"token:{token['id']}": f"token:{token['label']}" for token in tokens}
        rows = [row | {"principal": labels.get(row["principal"], row["principal"])} for row in rows]
    table = [[*(row[group] or "-" for group in groups), *_sums([row])] for row in rows]
    if len(rows) > 1:
        table.append(["Total", *[""] * (len(groups) - 1), *_sums(rows)])
    print_table([*map(str.upper, groups), *_COUNTS.values(), "COST"], table)
    say(f"Since {found['since']} (UTC). Cached tokens are part of the input.")


def _sums(rows: list[dict[str, Any]]) -> list[str]:
    costs = [row["cost"] for row in rows if row["cost"] is not None]
    counts = [f"{sum(row[name] for row in rows):,}" for name in _COUNTS]
    return [*counts, f"{sum(costs):,.4f}" if costs else "-"]
