"""`par-supervisor runs`."""

import json
from datetime import datetime
from typing import Any
from urllib.parse import urlencode

import click

from apkg_tools.command_line import examples
from par_supervisor.cli.client import Client, segment
from par_supervisor.cli.completion import complete_agent
from par_supervisor.cli.output import (
    indented,
    local_time,
    print_facts,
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

Run = dict[str, Any]
_STATES = "queued running paused succeeded failed cancelled interrupted skipped"
_LARGEST_PAGE = 1000


@click.group(
    epilog=examples(
        "par-supervisor call my-agent greet --background", "par-supervisor runs list my-agent"
    )
)
def runs() -> None:
    """List, show, cancel and resume runs.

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
        print_table(headers, map(_row, page["runs"]))
        if page["next"] is not None:
            say(f"For older runs, add: --before {page['next']}", err=True)


@runs.command(epilog=examples("par-supervisor runs show RUN_ID --follow"))
@run_argument
@click.option("--follow", "-f", is_flag=True, help="Print its events until it ends or pauses.")
@json_option
@with_client
def show(client: Client, run_id: str, follow: bool, as_json: bool) -> None:
    """Show a run's state, and its result, error or pause."""
    run = _settled(client, run_id, echo=True) if follow else client.json("GET", _path(run_id))
    _print_run(run, as_json)


@runs.command(epilog=examples("par-supervisor runs cancel RUN_ID"))
@run_argument
@json_option
@with_client
def cancel(client: Client, run_id: str, as_json: bool) -> None:
    """Cancel a run, and stop its work."""
    _print_run(client.json("POST", f"{_path(run_id)}/cancel"), as_json)


@runs.command(epilog=examples("par-supervisor runs resume RUN_ID --wait"))
@run_argument
@click.option("--step/--no-step", default=None, help="Enter or leave step mode.")
@click.option("--wait", is_flag=True, help="Return only when it has ended or paused again.")
@json_option
@with_client
def resume(client: Client, run_id: str, step: bool | None, wait: bool, as_json: bool) -> None:
    """Go on with a paused, interrupted or failed run.

    A workflow goes on at its unfinished step. Any other export starts from the top.
    """
    run = client.json("POST", f"{_path(run_id)}/resume", {"step": step})
    _print_run(_settled(client, run_id) if wait else run, as_json)


def _settled(client: Client, run_id: str, *, echo: bool = False) -> Run:
    """The run, once it has ended or paused."""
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
                # The stream begins with the past, so this pause may be over.
                paused = name and json.loads(value)["state"] == "paused"
                if paused and (run := client.json("GET", _path(run_id)))["state"] == "paused":
                    return dict(run)
    run = client.json("GET", _path(run_id))
    if run["state"] in ("queued", "running"):
        raise click.ClickException(
            f"The supervisor stopped while the run was {run['state']}. "
            f"Once it is back, run: par-supervisor runs show {run_id}"
        )
    return dict(run)


def _print_run(run: Run, as_json: bool) -> None:
    if as_json:
        print_json(run)
        return
    say(f"{run['id']}: {run['state']}")
    usage = run["usage"]
    tokens = usage["input_tokens"] + usage["output_tokens"]
    facts = {
        "Export": f"{run['agent']} {run['export']}",
        "Source": f"{run['source']}, for {run['principal']}",
        "Created": local_time(run["created_at"]),
        "Took": _took(run),
        "Attempts": run["attempt"],
        "Tokens": tokens and f"{tokens:,}",
        "Cost": usage["cost"] and f"{usage['cost']:.4f}",
        "Metadata": run["metadata"] and json.dumps(run["metadata"], ensure_ascii=False),
    }
    print_facts(facts.items())
    if error := run["error"]:
        say(f"\nError ({error['code']}):\n{indented(error['message'])}")
    if run["state"] == "succeeded":
        say(f"\nOutput:\n{_pretty(run['output'])}")
    elif run["state"] == "paused":
        say(f"\nPaused at:\n{_pretty(run['pause'])}")
    if run["state"] in ("paused", "interrupted"):
        say(f"\nTo go on: par-supervisor runs resume {run['id']}")


def _row(run: Run) -> list[str]:
    names = [run[key] for key in ("id", "agent", "export", "state", "source")]
    error = run["error"]["code"] if run["error"] else "-"
    return [*names, local_time(run["created_at"]), _took(run) or "-", error]


def _took(run: Run) -> str | None:
    if not (run["started_at"] and run["finished_at"]):
        return None
    took = datetime.fromisoformat(run["finished_at"]) - datetime.fromisoformat(run["started_at"])
    return f"{took.total_seconds():.2f} s"


def _pretty(value: Any) -> str:
    return indented(json.dumps(value, indent=2, ensure_ascii=False))


def _path(run_id: str) -> str:
    return f"/v1/runs/{segment(run_id)}"
