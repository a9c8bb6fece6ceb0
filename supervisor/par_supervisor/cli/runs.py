"""`par-supervisor runs`."""

import contextlib
import json
from collections.abc import Iterator
from typing import Any
from urllib.parse import urlencode

import click

from apkg_tools.command_line import examples
from par_supervisor.cli.client import Client, segment
from par_supervisor.cli.completion import complete_agent
from par_supervisor.cli.json_input import read_json
from par_supervisor.cli.output import (
    print_json,
    print_table,
    say,
)
from par_supervisor.cli.parameters import (
    json_option,
    optional_agent_argument,
    run_argument,
    with_client,
)
from par_supervisor.cli.run_output import Run, print_run, run_row
from par_wire.errors import AgentError

_STATES = "queued running paused waiting succeeded failed cancelled interrupted skipped"
_HALTED = ("paused", "waiting")
_LARGEST_PAGE = 1000


@click.group(
    epilog=examples(
        "par-supervisor call my-agent greet --background", "par-supervisor runs list my-agent"
    )
)
def runs() -> None:
    """List, show, answer, cancel and resume runs.

    A run is a background call, a scheduled firing, an autonomous cycle or a topic delivery.
    """


@runs.command("list", epilog=examples("par-supervisor runs list my-agent --state failed"))
@optional_agent_argument(help="The agent.  [default: all agents]")
@click.option("--agent", metavar="NAME", shell_complete=complete_agent, help="The same as NAME.")
@click.option(
    "--state",
    "states",
    multiple=True,
    type=click.Choice(_STATES.split()),
    help="Only runs in this state. Repeatable.",
)
@click.option("--source", help="Only runs from this source, such as api, schedule, cycle or topic.")
@click.option(
    "--limit",
    type=click.IntRange(1, _LARGEST_PAGE),
    default=20,
    show_default=True,
    help="How many to show.",
)
@click.option("--before", type=click.IntRange(0), help="Go on where the last page ended.")
@json_option
@with_client
def list_runs(
    client: Client,
    name: str | None,
    agent: str | None,
    states: tuple[str, ...],
    as_json: bool,
    **more: Any,
) -> None:
    """List runs, newest first."""
    query = {"agent": name or agent, "state": states, **more}
    given = urlencode({key: value for key, value in query.items() if value is not None}, True)
    page = client.json("GET", f"/v1/runs?{given}")
    if as_json:
        print_json(page)
    elif not page["runs"] and (name or agent or states or more["source"]):
        say("No run matches. To see them all: par-supervisor runs list")
    elif not page["runs"]:
        say("No runs. Start one with: par-supervisor call NAME EXPORT --background")
    else:
        headers = ["ID", "AGENT", "EXPORT", "STATE", "SOURCE", "CREATED", "TOOK", "ERROR"]
        print_table(headers, map(run_row, page["runs"]))
        if page["next"] is not None:
            say(f"For older runs, add: --before {page['next']}", err=True)


@runs.command(epilog=examples("par-supervisor runs show RUN_ID --follow"))
@run_argument
@click.option(
    "--follow", "-f", is_flag=True, help="Print its events until it ends, pauses or waits."
)
@json_option
@with_client
def show(client: Client, run_id: str, follow: bool, as_json: bool) -> None:
    """Show a run: its steps, and its result, error or question."""
    run = client.json("GET", _path(run_id))
    if follow:
        with _unless_hidden():
            run = _settled(client, run_id, echo=True)
    if as_json:
        print_json(run)
        return
    steps, names = _steps(client, run_id), _token_names(client)
    run["principal"] = names.get(run["principal"], run["principal"])
    for step in steps:
        step["answered_by"] = names.get(step["answered_by"], step["answered_by"])
    print_run(run, as_json, steps)


@runs.command(epilog=examples("par-supervisor runs answer RUN_ID true --name approve"))
@run_argument
@click.argument(
    "given", metavar="JSON|@FILE|-", help="The answer: JSON, a file of it, or - for standard input."
)
@click.option("--name", help="The question's name, if several are open.")
@click.option("--id", "number", type=int, help="The question's id, so that no other is answered.")
@click.option("--wait", is_flag=True, help="Return only when it has ended or waits again.")
@json_option
@with_client
def answer(
    client: Client,
    run_id: str,
    given: str,
    name: str | None,
    number: int | None,
    wait: bool,
    as_json: bool,
) -> None:
    """Answer the question that a run is waiting on."""
    value = json.loads(read_json(given, example="'\"some text\"'"))
    body = {"name": name, "id": number, "value": value}
    run = client.json("POST", f"{_path(run_id)}/answer", body)
    if wait:
        with _unless_hidden():
            run = _settled(client, run_id)
    print_run(run, as_json)


@runs.command(epilog=examples("par-supervisor runs move RUN_ID"))
@run_argument
@json_option
@with_client
def move(client: Client, run_id: str, as_json: bool) -> None:
    """Move a waiting or queued run to its agent's present version.

    That version must take the same steps as far as the run has got.
    """
    print_run(client.json("POST", f"{_path(run_id)}/move"), as_json)


@runs.command(epilog=examples("par-supervisor runs cancel RUN_ID"))
@run_argument
@json_option
@with_client
def cancel(client: Client, run_id: str, as_json: bool) -> None:
    """Cancel a run, and stop its work."""
    print_run(client.json("POST", f"{_path(run_id)}/cancel"), as_json)


@runs.command(epilog=examples("par-supervisor runs resume RUN_ID --wait"))
@run_argument
@click.option("--step/--no-step", default=None, help="Enter or leave step mode.")
@click.option("--wait", is_flag=True, help="Return only when it has ended or paused again.")
@json_option
@with_client
def resume(client: Client, run_id: str, step: bool | None, wait: bool, as_json: bool) -> None:
    """Go on with a paused, interrupted or failed run.

    A durable export or a workflow goes on at its failed or unfinished step, with the agent's
    present version. Any other export starts from the top.
    """
    run = client.json("POST", f"{_path(run_id)}/resume", {"step": step})
    print_run(_settled(client, run_id) if wait else run, as_json)


def _settled(client: Client, run_id: str, *, echo: bool = False) -> Run:
    """The run, once it has ended, paused or begun to wait."""
    name = None
    with client.open("GET", f"{_path(run_id)}/events") as reply:
        for line in reply:
            field, _, value = line.decode().rstrip("\n").partition(": ")
            if field == "event":
                name = value
            elif not field:
                name = None
            elif field == "data" and name in (None, "state"):
                if echo:
                    say(value, err=True)
                # The stream begins with the past, so this halt may be over.
                halted = name and json.loads(value)["state"] in _HALTED
                if halted and (run := client.json("GET", _path(run_id)))["state"] in _HALTED:
                    return dict(run)
    run = client.json("GET", _path(run_id))
    if run["state"] in ("queued", "running"):
        raise click.ClickException(
            f"The supervisor stopped while the run was {run['state']}. "
            f"Once it is back, run: par-supervisor runs show {run_id}"
        )
    return dict(run)


def _steps(client: Client, run_id: str) -> list[dict[str, Any]]:
    steps, after = [], 0
    with _unless_hidden():
        while after is not None:
            page = client.json("GET", f"{_path(run_id)}/steps?after={after}")
            steps += page["steps"]
            after = page["next"]
    return steps


def _token_names(client: Client) -> dict[str, str]:
    """Each token's principal as `audit` shows it, by its label. Only an admin may read labels."""
    try:
        tokens = client.json("GET", "/v1/tokens")["tokens"]
    except AgentError:
        return {}
    return {f"token:{token['id']}": f"token:{token['label']}" for token in tokens}


@contextlib.contextmanager
def _unless_hidden() -> Iterator[None]:
    """An approver sees a run's question, and not its steps, its events or its end."""
    try:
        yield
    except AgentError as refusal:
        if refusal.status != 404:
            raise


def _path(run_id: str) -> str:
    return f"/v1/runs/{segment(run_id)}"
