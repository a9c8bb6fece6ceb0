"""`par-supervisor create`: a client of the builder agent."""

import itertools
import json
import shlex
from pathlib import Path
from typing import Any

import click

from apkg_tools.command_line import examples
from par_supervisor.cli.client import Client, segment, stream_items
from par_supervisor.cli.deploy import deploy_and_report
from par_supervisor.cli.folder import SentFolder, check_writable
from par_supervisor.cli.output import indented, say
from par_supervisor.cli.parameters import with_client
from par_supervisor.cli.trial import Json, Trial, ask_builder, print_error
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
    name = built["spec"]["name"]
    folder = output or _unused_folder(name)
    folder.mkdir(parents=True, exist_ok=True)
    SentFolder(folder).write(built["artifacts"])
    works = built["valid"] and _try(client, folder, built, self_improve)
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
        say(f"Deploy it:  {command}")
    elif name in client.agent_names() and not replace:  # A model may have chosen the name.
        raise click.ClickException(
            f"An agent called {name} is already deployed. Rename this one in its agent.yaml, or "
            f"replace that one with: {command}"
        )
    else:
        say("[deploy]", err=True)
        deploy_and_report(client, str(folder))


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


def _try(client: Client, folder: Path, built: Json, self_improve: bool) -> bool:
    """Whether it works as a whole. Any fix that this took is saved."""
    say("[trial] Trying it as a temporary deployment", err=True)
    trial, saved = Trial(client, folder, "run", built["examples"]), SentFolder(folder)
    try:
        outcome = trial.run({})
    except AgentError as error:
        raise AgentError(error.code, f"It is saved in {folder}, but untried. {error}") from None
    verdict, outcome = trial.review(saved.files(), outcome, _ATTEMPTS if self_improve else 0)
    if verdict["verdict"] != "passed":
        return False
    saved.write([{"filename": name, "code": code} for name, code in verdict["changes"].items()])
    if outcome["was_run"]:
        result = json.dumps(outcome["results"][0], ensure_ascii=False)
        say(indented(f"passed: {result[:500]}"), err=True)
    else:
        say(indented("It starts. It was not run, as its tools may have side effects."), err=True)
    return True


def _unused_folder(name: str) -> Path:
    numbered = (Path(f"{segment(name)}-{number}") for number in itertools.count(2))
    return next(p for p in itertools.chain([Path(segment(name))], numbered) if not p.exists())
