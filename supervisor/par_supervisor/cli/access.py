"""`par-supervisor secret` and `par-supervisor token`."""

import sys
from typing import Any

import click

from par_supervisor.cli.client import Client, segment, with_client
from par_supervisor.cli.output import indented, json_option, print_json, print_table, say


@click.group()
def secret() -> None:
    """Give an agent secrets, which it gets as environment variables. They are never shown."""


@secret.command("set")
@click.argument("name")
@click.argument("key")
@with_client
def set_secret(client: Client, name: str, key: str) -> None:
    """Read a value from standard input, store it, and roll the agent's workers."""
    if "=" in key:
        raise click.UsageError(
            "Give only the key: other processes can read command lines. "
            "The value comes from standard input."
        )
    if sys.stdin.isatty():
        value = click.prompt(key, hide_input=True, err=True)
    else:
        try:
            value = sys.stdin.buffer.read().decode().removesuffix("\n").removesuffix("\r")
        except UnicodeDecodeError:
            raise click.UsageError("A secret is UTF-8 text. Pipe it through base64.") from None
    if not value:
        raise click.UsageError(f"Standard input was empty. Pipe the value of {key} into it.")
    keys = client.json("PUT", _secrets(name) + f"/{segment(key)}", {"value": value})
    say(f"Stored {key} for {name}.")
    if keys["last_error"]:
        say(indented(keys["last_error"]))


@secret.command("list")
@click.argument("name")
@json_option
@with_client
def list_secrets(client: Client, name: str, as_json: bool) -> None:
    """List an agent's secrets, and those that it still needs."""
    keys = client.json("GET", _secrets(name))
    rows = [(key, "set") for key in keys["secrets"]] + [(key, "missing") for key in keys["missing"]]
    if as_json:
        print_json(keys)
    elif rows:
        print_table(["KEY", "STATE"], rows)
    else:
        say(f"{name} has no secrets. Add one with: par-supervisor secret set {name} KEY")


@secret.command("remove")
@click.argument("name")
@click.argument("key")
@with_client
def remove_secret(client: Client, name: str, key: str) -> None:
    """Delete a secret. Stop the agent first if it can't start without it."""
    client.json("DELETE", _secrets(name) + f"/{segment(key)}")
    say(f"Removed {key} from {name}.")


def _secrets(name: str) -> str:
    return f"/v1/agents/{segment(name)}/secrets"


@click.group()
def token() -> None:
    """Make, list and revoke the tokens that callers send as `Authorization: Bearer`."""


@token.command()
@click.argument("label")
@click.option("--agent", "agents", multiple=True, help="An agent it may call.  [default: all]")
@click.option("--admin", is_flag=True, help="Let it manage the supervisor too.")
@json_option
@with_client
def create(client: Client, label: str, agents: tuple[str, ...], admin: bool, as_json: bool) -> None:
    """Make a token and print it. It can't be shown again."""
    made = client.json(
        "POST", "/v1/tokens", {"label": label, "agents": agents or None, "admin": admin}
    )
    if as_json:
        print_json(made)
    else:
        say(f"The token {label} ({_scope(made)}) is shown only this once:", err=True)
        say(made["token"])


@token.command("list")
@json_option
@with_client
def list_tokens(client: Client, as_json: bool) -> None:
    """List the tokens that were made, without their values."""
    found = client.json("GET", "/v1/tokens")
    if as_json:
        print_json(found)
    elif found["tokens"]:
        rows = [(it["id"], it["label"], _scope(it), it["created"]) for it in found["tokens"]]
        print_table(["ID", "LABEL", "SCOPE", "CREATED"], rows)
    else:
        say("No tokens yet. Make one with: par-supervisor token create LABEL --agent NAME")


@token.command()
@click.argument("id_or_label")
@with_client
def revoke(client: Client, id_or_label: str) -> None:
    """End a token at once. Calls that it has begun may finish."""
    client.json("DELETE", f"/v1/tokens/{segment(id_or_label)}")
    say(f"Revoked {id_or_label}.")


def _scope(token: dict[str, Any]) -> str:
    return "admin" if token["admin"] else ", ".join(token["agents"] or ["all agents"])
