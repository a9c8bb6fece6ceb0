"""`par-supervisor config`."""

import json
from collections.abc import Iterator
from typing import Any

import click

from apkg_tools.command_line import examples
from apkg_tools.parsing.units import format_duration, format_size
from par_supervisor.cli.client import Client, segment
from par_supervisor.cli.output import indented, print_json, print_table, say
from par_supervisor.cli.parameters import agent_argument, json_option, with_client
from par_supervisor.cli.status import summary
from par_wire.errors import AgentError


@click.group(
    epilog=examples(
        "par-supervisor config show my-agent",
        "par-supervisor config set my-agent resources.memory=1GB replicas=2",
    )
)
def config() -> None:
    """Change an agent's settings and limits with no rebuild. Changes outlive upgrades."""


@config.command(epilog=examples("par-supervisor config show my-agent resources"))
@agent_argument
@click.argument("keys", metavar="[KEY]...", nargs=-1, help="Dotted keys.  [default: all]")
@json_option
@with_client
def show(client: Client, name: str, keys: tuple[str, ...], as_json: bool) -> None:
    """Show the values in force, and which of them are overridden."""
    found = client.json("GET", f"/v1/agents/{segment(name)}/config")
    values = {k: v for k, v in _dotted(found["effective"]) if not keys or _within(k, keys)}
    if not values:
        raise click.ClickException(f"{name} has no key {keys[0]}. Leave it out to see them all.")
    if as_json:
        print_json(values if keys else found)
        return
    rows = [
        (key, _shown(key, value), "config" if _within(key, found["overrides"]) else "package")
        for key, value in values.items()
    ]
    print_table(["KEY", "VALUE", "FROM"], rows)


@config.command(
    "set",
    epilog=examples(
        "par-supervisor config set my-agent resources.memory=1GB replicas=2",
        "par-supervisor config set my-agent settings.style=brief idle_timeout=10m",
    ),
)
@agent_argument
@click.argument(
    "pairs",
    metavar="KEY=VALUE...",
    nargs=-1,
    required=True,
    help="Dotted keys, as `config show` lists them, with values written as in agent.yaml.",
)
@with_client
def set_keys(client: Client, name: str, pairs: tuple[str, ...]) -> None:
    """Override keys, and roll the workers. A change that stops them starting is refused."""
    check_pairs(pairs)
    _change(client, name, dict(pair.split("=", 1) for pair in pairs))


def check_pairs(pairs: tuple[str, ...]) -> None:
    if lacking := [pair for pair in pairs if "=" not in pair]:
        raise click.UsageError(f"Write {lacking[0]}=VALUE, as in resources.memory=1GB.")


@config.command(epilog=examples("par-supervisor config unset my-agent resources.memory"))
@agent_argument
@click.argument(
    "keys",
    metavar="KEY...",
    nargs=-1,
    required=True,
    help="Dotted keys that `config set` has overridden.",
)
@with_client
def unset(client: Client, name: str, keys: tuple[str, ...]) -> None:
    """Go back to the package's own values, and roll the workers."""
    _change(client, name, dict.fromkeys(keys))


def _change(client: Client, name: str, changes: dict[str, Any]) -> None:
    try:
        status = client.json("PATCH", f"/v1/agents/{segment(name)}/config", changes)
    except AgentError as error:
        if error.code != "start_failed":
            raise
        message = f"Nothing was changed, as {name} would not start with that. {error.message}"
        raise AgentError(error.code, message, error.status) from None
    say(f"Saved. {summary(status)}")
    if status["state"] == "failed":
        say(indented(status["last_error"]))


def _dotted(values: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        if isinstance(value, dict) and value:
            yield from _dotted(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _within(key: str, parents: Any) -> bool:
    return any(f"{key}.".startswith(f"{parent}.") for parent in parents)


def _shown(key: str, value: Any) -> str:
    if value is None:
        return "-"
    if key in ("resources.memory", "resources.file_size"):
        return format_size(value)
    if key in ("timeout", "idle_timeout"):
        return format_duration(value)
    return value if isinstance(value, str) and "\n" not in value else json.dumps(value)
