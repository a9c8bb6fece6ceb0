"""`par-supervisor call`."""

import json
from http.client import HTTPResponse
from pathlib import Path
from typing import Any

import click

from apkg_tools.command_line import examples
from par_supervisor.cli.client import Client, is_stream, stream_items
from par_supervisor.cli.completion import complete_export
from par_supervisor.cli.folder import SentFolder
from par_supervisor.cli.json_input import read_json
from par_supervisor.cli.output import print_json, say
from par_supervisor.cli.parameters import agent_argument, with_client
from par_supervisor.cli.run_output import print_run
from par_wire.errors import AgentError


@click.command(
    epilog=examples(
        'par-supervisor call my-agent greet \'{"name": "Ada"}\'',
        "par-supervisor call my-agent greet @input.json --background",
        'par-supervisor call react run \'{"goal": "Fix the tests"}\' --dir . --write',
    )
)
@agent_argument
@click.argument(
    "export", shell_complete=complete_export, help="One of its exports, which `status` lists too."
)
@click.argument(
    "given",
    metavar="[JSON|@FILE|-]",
    default="{}",
    help="The input: JSON, a file of it, or - for standard input.  [default: {}]",
)
@click.option(
    "--dir",
    "folder",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="Send this folder as `files`, without what `apkg build` ignores.",
)
@click.option("--write", is_flag=True, help="Save the returned `artifacts` into --dir.")
@click.option("--background", is_flag=True, help="Start a run, and print its id.")
@click.option("--step", is_flag=True, help="With --background: pause before each workflow step.")
@click.option(
    "--json", "as_json", is_flag=True, help="Print a stream's items, or the run, as JSON."
)
@with_client
def call(
    client: Client,
    name: str,
    export: str,
    given: str,
    folder: Path | None,
    write: bool,
    background: bool,
    step: bool,
    as_json: bool,
) -> None:
    """Call an export and print its result."""
    if write and folder is None:
        raise click.UsageError("--write needs --dir, to know where to save.")
    if write and background:
        raise click.UsageError("--write needs the result, so it can't go with --background.")
    if step and not background:
        raise click.UsageError("--step needs --background.")
    body = read_json(given, example="""'{"name": "Ada"}'""")
    sent = SentFolder(folder) if folder else None
    if sent is not None:
        body = _with_files(body, sent)
    if background:
        wanted = {"agent": name, "export": export, "input": json.loads(body), "step": step}
        run = client.json("POST", "/v1/runs", wanted)
        if as_json:
            print_json(run)
        else:
            say(run["id"])
            say(f"See how it goes: par-supervisor runs show --follow {run['id']}", err=True)
        return
    try:
        result = _print_reply(client.call(name, export, body), as_json)
    except AgentError as error:
        next_step = {
            "handler_error": f"\nFor the traceback, run: par-supervisor logs {name}",
            "invalid_input": f"\nWhat it takes is at: {client.url}/agents/{name}/docs",
        }.get(error.code, "")
        raise AgentError(error.code, error.message + next_step, error.status) from None
    if write and sent is not None:
        written = sent.write(result.get("artifacts") or [] if isinstance(result, dict) else [])
        say(f"Wrote {', '.join(written)}" if written else "No file changed.", err=True)


def _print_reply(reply: HTTPResponse, as_json: bool) -> Any:
    """Gives the result, or a stream's last item."""
    result = None
    if reply.status == 202:  # A durable export's run, which now waits.
        print_run(json.load(reply), as_json)
    elif is_stream(reply):
        in_text = False
        for result in stream_items(reply):
            was_in_text, in_text = in_text, not as_json and _is_delta(result)
            if was_in_text and not in_text:
                say("")
            _print_item(result, as_json)
    else:
        print_json(result := json.load(reply))
    return result


def _with_files(body: bytes, sent: SentFolder) -> bytes:
    fields = json.loads(body)
    if not isinstance(fields, dict) or not isinstance(fields.get("files", {}), dict):
        raise click.UsageError("With --dir, the input and its `files` must be JSON objects.")
    return json.dumps(fields | {"files": sent.files() | fields.get("files", {})}).encode()


def _is_delta(item: Any) -> bool:
    """Whether it is a piece of flowing text, which leaves its line open."""
    return isinstance(item, dict) and item.get("type") == "delta" and "text" in item


def _print_item(item: Any, as_json: bool) -> None:
    """Items in the shipped agents' form, `{"type", ...}`, are shown for reading."""
    if as_json or not isinstance(item, dict) or "type" not in item:
        say(json.dumps(item, ensure_ascii=False))
    elif item["type"] != "result" and isinstance(text := item.get("text"), str):
        say(text, nl=item["type"] not in ("stdout", "stderr", "delta"))
    elif item["type"] == "progress" and item.keys() == {"type", "stage", "message"}:
        say(str(item["message"]))
    elif item["type"] == "result" and "answer" in item:
        _print_answer(item)
    else:
        print_json(item)


def _print_answer(result: dict[str, Any]) -> None:
    outcome = result.get("status", "completed")
    say(f"\n{result['answer']}" if outcome == "completed" else f"\n[{outcome}] {result['answer']}")
    for key in ("verified", "unknown"):
        if isinstance(points := result.get(key), list) and points:
            say(f"\n{key.capitalize()}:" + "".join(f"\n  {point}" for point in points))
    if result.get("diff"):
        say(f"\n{result['diff']}", nl=False)
