"""`par-supervisor create`: a client of the builder agent."""

import itertools
import json
import shlex
import sys
from pathlib import Path
from typing import Any

import click

from apkg_tools.command_line import examples
from apkg_tools.reader import read_manifest
from par_supervisor.cli.approval import (
    allow_access_option,
    approved,
    has_terminal,
    needs_of_new_agent,
)
from par_supervisor.cli.client import Client, segment, stream_items
from par_supervisor.cli.deploy import deploy_and_report
from par_supervisor.cli.folder import SentFolder, check_writable
from par_supervisor.cli.output import indented, say
from par_supervisor.cli.parameters import with_client
from par_supervisor.cli.trial import Json, Trial, ask_builder, print_error, store_secrets
from par_wire.errors import AgentError

_ATTEMPTS = 3


def _read_examples(_: click.Context, __: click.Parameter, texts: tuple[str, ...]) -> list[Any]:
    try:
        return [json.loads(text) for text in texts]
    except ValueError as error:
        like = """'{"input": {"n": 2}, "output": {"square": 4}}'"""
        raise click.BadParameter(f"not JSON: {error}. Write it like {like}.") from None


@click.command(
    epilog=examples(
        'par-supervisor create "give the average revenue in sales.csv" --dir data --deploy'
    )
)
@click.argument(
    "description", required=False, help="What the agent is to do.  [default: asked for]"
)
@click.option("--self-improve", is_flag=True, help="Repair the agent if it fails, up to 3 times.")
@click.option(
    "--dir",
    "samples",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="Sample data. The files that the agent reads are copied into it.",
)
@click.option(
    "-o",
    "--output",
    type=click.Path(file_okay=False, path_type=Path),
    help="A new or empty folder for the agent.  [default: ./NAME]",
)
@click.option("--name", help="The agent's name.  [default: the model's choice]")
@click.option(
    "--example",
    "examples",
    metavar="JSON",
    multiple=True,
    callback=_read_examples,
    help='{"input": ..., "output": ...} to try it on; the output is optional. Repeatable.',
)
@click.option("--deploy", is_flag=True, help="Deploy it if it passes.")
@click.option("--replace", is_flag=True, help="With --deploy: upgrade an agent of the same name.")
@allow_access_option
@with_client
def create(
    client: Client,
    description: str | None,
    self_improve: bool,
    samples: Path | None,
    output: Path | None,
    name: str | None,
    examples: list[Any],
    deploy: bool,
    replace: bool,
    allow_access: bool,
) -> None:
    """Make an agent from a sentence, and try it.

    It needs a model: start `serve` with MODEL_ENDPOINTS and MODEL_NAME set.
    """
    if output and output.exists() and any(output.iterdir()):
        raise click.UsageError(f"{output} is not empty. Give -o a new or empty folder.")
    if replace and not deploy:
        raise click.UsageError("--replace needs --deploy.")
    check_writable(output or Path())
    request = {
        "description": description or click.prompt("What should the agent do?", err=True),
        "self_improve": self_improve,
        "examples": examples,
        "files": SentFolder(samples).files() if samples else {},
        "name": name,
    }
    built = _build(client, request)
    if not built["artifacts"]:
        raise click.ClickException(
            "No agent was made. Mend what the failed check names, and try again."
        )
    is_users_name, name = name is not None, built["spec"]["name"]
    folder = output or _unused_folder(name)
    folder.mkdir(parents=True, exist_ok=True)
    SentFolder(folder).write(built["artifacts"])
    secrets = _grant(folder, allow_access) if built["valid"] else {}
    data = built["spec"].get("files", [])
    trial = Trial(client, folder, "run", built["examples"], secret_values=secrets, data_files=data)
    works = built["valid"] and _try(trial, self_improve, allow_access)
    for artifact in built["artifacts"]:
        if artifact["language"] != "data":
            text = (folder / artifact["filename"]).read_text("utf-8")
            say(f"\n--- {artifact['filename']}\n{text}", nl=False)
    say(f"\nSaved in {folder}")
    if not works:
        hint = "" if self_improve else ", or add --self-improve to have its code repaired"
        raise click.ClickException(
            f"{name} does not work, so it was not deployed. Mend what is named above{hint}."
        )
    command = f"par-supervisor deploy {shlex.quote(str(folder))}"
    if not deploy:
        for key in secrets:
            say(f"Store it:   par-supervisor secret set {name} {key}")
        say(f"Deploy it:  {command}")
        return
    if not replace:
        _check_name(client, name, is_users_name, command)
    say("[deploy]", err=True)
    store_secrets(client, name, secrets)
    deploy_and_report(client, str(folder))


def _grant(folder: Path, allow_access: bool) -> dict[str, str]:
    """Gets approval for what the agent asks for. Returns the values of its secrets."""
    manifest = read_manifest(folder).manifest
    needs = needs_of_new_agent(manifest)
    if needs and not approved(f"[access] {manifest.name} asks for:", needs, allow_access):
        raise click.ClickException(
            f"That was not approved, so {manifest.name} was neither tried nor deployed. It is "
            f"saved in {folder}. To approve it with no question, add --allow-access."
        )
    return {key: value for key in manifest.secrets if (value := _read_secret(key))}


def _read_secret(key: str) -> str:
    """Never from this process's variables, as the model chose the name."""
    if has_terminal():
        return str(click.prompt(key, "", hide_input=True, show_default=False, err=True))
    say(f"Reading {key} from standard input.", err=True)
    return sys.stdin.readline().rstrip("\r\n") if sys.stdin else ""


def _check_name(client: Client, name: str, is_users_name: bool, command: str) -> None:
    """A model may have chosen a name that has an agent, or secrets that the new one would get."""
    if name in client.agent_names():
        raise click.ClickException(
            f"An agent called {name} is already deployed. Rename this one in its agent.yaml, or "
            f"replace that one with: {command}"
        )
    stored = client.json("GET", f"/v1/agents/{name}/secrets")["secrets"]
    if stored and not is_users_name:
        raise click.ClickException(
            f"Secrets are stored under the name {name}: {', '.join(stored)}. Rename this agent in "
            f"its agent.yaml, or let it have them with: {command}"
        )


def _build(client: Client, request: Json) -> Json:
    item: Json = {}
    for item in stream_items(ask_builder(client, "build_stream", request)):
        if item["type"] == "stage":
            say(f"[{item['stage']}] {item['text']}", err=True)
        elif item["type"] == "spec":
            said = (f"{key}: {json.dumps(it)}" for key, it in item["spec"].items() if it)
            say(indented("\n".join(said)), err=True)
        elif item["type"] == "check":
            status = item["status"].replace("_", " ")
            say(indented(f"{item['name']}: {status}: {item['detail']}"), err=True)
        elif item["type"] == "error":
            print_error(item)
    return item


def _try(trial: Trial, self_improve: bool, allow_access: bool) -> bool:
    """Whether it works as a whole. Any fix that this took is saved."""
    say("[trial] Trying it as a temporary deployment", err=True)
    folder, saved = trial.folder, SentFolder(trial.folder)
    try:
        outcome = trial.run({})
    except AgentError as error:
        raise AgentError(error.code, f"It is saved in {folder}, but untried. {error}") from None
    attempts = _ATTEMPTS if self_improve else 0
    verdict, outcome = trial.review(saved.files(), outcome, attempts, allow_access)
    if verdict["verdict"] != "passed":
        return False
    saved.write([{"filename": name, "code": code} for name, code in verdict["changes"].items()])
    if verdict["changes"]:
        say(indented("Any tests in its folder were not run on this fix."), err=True)
    if outcome["was_run"]:
        result = json.dumps(outcome["results"][0], ensure_ascii=False)
        say(indented(f"passed: {result[:500]}"), err=True)
    else:
        say(indented("It starts. It was not run, as its tools may have side effects."), err=True)
    return True


def _unused_folder(name: str) -> Path:
    numbered = (Path(f"{segment(name)}-{number}") for number in itertools.count(2))
    return next(p for p in itertools.chain([Path(segment(name))], numbered) if not p.exists())
