"""`par-supervisor secret` and `par-supervisor token`."""

import sys
from typing import Any

import click

from apkg_tools.command_line import examples
from par_supervisor.cli.client import Client, segment
from par_supervisor.cli.completion import complete_agent
from par_supervisor.cli.output import indented, local_time, print_json, print_table, say, warn
from par_supervisor.cli.parameters import agent_argument, json_option, with_client
from par_supervisor.cli.secret_reset import reset_secrets

_key_argument = click.argument("key", help="The name of its variable, such as API_KEY.")


@click.group(
    epilog=examples(
        "par-supervisor secret set my-agent API_KEY", "par-supervisor secret list my-agent"
    )
)
def secret() -> None:
    """Give an agent secrets. It gets them as environment variables, and they are never shown."""


@secret.command(
    "set",
    context_settings={"allow_extra_args": True},
    epilog=examples(
        "par-supervisor secret set my-agent API_KEY",
        "par-supervisor secret set my-agent API_KEY < key.txt",
    ),
)
@agent_argument
@_key_argument
@with_client
def set_secret(client: Client, name: str, key: str) -> None:
    """Store a secret, and roll the agent's workers.

    It asks for the value, or reads it from standard input.
    """
    if "=" in key or click.get_current_context().args:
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


@secret.command("list", epilog=examples("par-supervisor secret list my-agent"))
@agent_argument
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


@secret.command("remove", epilog=examples("par-supervisor secret remove my-agent API_KEY"))
@agent_argument
@_key_argument
@with_client
def remove_secret(client: Client, name: str, key: str) -> None:
    """Delete a secret. Stop the agent first if it can't start without it."""
    client.json("DELETE", _secrets(name) + f"/{segment(key)}")
    say(f"Removed {key} from {name}.")


secret.add_command(reset_secrets)


def _secrets(name: str) -> str:
    return f"/v1/agents/{segment(name)}/secrets"


@click.group(
    epilog=examples(
        "par-supervisor token create website --agent my-agent",
        "par-supervisor token revoke website",
    )
)
def token() -> None:
    """Make, list and revoke tokens. Callers send one as `Authorization: Bearer TOKEN`."""


@token.command(
    epilog=examples(
        "par-supervisor token create website --agent my-agent",
        "par-supervisor token create ci --manage my-agent --expires 30d",
    )
)
@click.argument("label", help="A name for it, such as who will hold it.")
@click.option(
    "--agent",
    "agents",
    metavar="NAME",
    multiple=True,
    shell_complete=complete_agent,
    help="An agent it may call. Repeatable.  [default: all]",
)
@click.option(
    "--approve",
    metavar="NAME",
    multiple=True,
    shell_complete=complete_agent,
    help="An agent whose runs it may approve. Without --agent, it calls only these. Repeatable.",
)
@click.option(
    "--manage",
    metavar="NAME",
    multiple=True,
    shell_complete=complete_agent,
    help="An agent that it may deploy, restart, roll back and watch. Repeatable.",
)
@click.option("--expires", metavar="TIME", help="When it ends, like 30d or 2030-01-31T18:00Z.")
@click.option("--rate", metavar="RATE", help="How many requests it may make, like 60/m.")
@click.option("--admin", is_flag=True, help="Let it manage the supervisor too.")
@json_option
@with_client
def create(
    client: Client,
    label: str,
    agents: tuple[str, ...],
    approve: tuple[str, ...],
    manage: tuple[str, ...],
    expires: str | None,
    rate: str | None,
    admin: bool,
    as_json: bool,
) -> None:
    """Make a token and print it. It can't be shown again."""
    deployed = client.agent_names() if agents or approve or manage else []
    rights = {"agents": agents or None, "admin": admin, "approve": approve, "manage": manage}
    wanted = {"label": label, **rights, "expires": expires, "rate": rate}
    made = client.json("POST", "/v1/tokens", wanted)
    if (manage or expires or rate) and "manage" not in made:
        client.json("DELETE", f"/v1/tokens/{made['id']}")
        raise click.ClickException("That supervisor is too old for these limits. Upgrade it.")
    if made.get("open_mode") and not admin:
        warn(
            "PAR is in open mode: any program on this machine can call any agent with no token. "
            "For this token's limits on calls to matter, serve with --require-auth."
        )
    for name in dict.fromkeys(agents + approve + manage):
        if name not in deployed:
            warn(f"No agent {name} is deployed yet. If that is a typo, revoke this token.")
    if as_json:
        print_json(made)
    else:
        say(f"Made the token {label} ({_scope(made)}). It is shown only this once.", err=True)
        say(made["token"])


@token.command("list", epilog=examples("par-supervisor token list"))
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


@token.command(epilog=examples("par-supervisor token revoke website"))
@click.argument("id_or_label", help="The token, as `par-supervisor token list` lists it.")
@with_client
def revoke(client: Client, id_or_label: str) -> None:
    """End a token at once, and the calls that it has begun."""
    client.json("DELETE", f"/v1/tokens/{segment(id_or_label)}")
    say(f"Revoked {id_or_label}.")


def _scope(token: dict[str, Any]) -> str:
    calls = "admin" if token["admin"] else ", ".join(token["agents"] or ["all agents"])
    parts = [calls]
    for verb in ("approve", "manage"):
        if token.get(verb):
            parts.append(f"{verb}s {', '.join(token[verb])}")
    if token.get("rate"):
        parts.append(token["rate"])
    if token.get("expires"):
        parts.append(
            f"{'expired' if token['expired'] else 'expires'} {local_time(token['expires'])}"
        )
    return "; ".join(parts)
