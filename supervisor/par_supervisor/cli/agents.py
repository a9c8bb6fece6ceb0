"""Commands that deploy, show and control agents."""

import codecs
import contextlib
import json
import tempfile
import threading
from collections.abc import Callable
from http.client import HTTPException
from pathlib import Path
from typing import Any

import click

from apkg_tools.archive import file_digest
from apkg_tools.checksum import verify_checksum
from apkg_tools.errors import PackageError
from apkg_tools.layout import MANIFEST_FILE
from par_supervisor.cli.client import Client, segment, stream_items, with_client
from par_supervisor.cli.output import json_option, print_json, say
from par_supervisor.cli.status import print_details, print_overview, print_permissions, summary
from par_supervisor.packages.download import download, is_url
from par_supervisor.settings import Settings
from par_worker.errors import AgentError

_NEW_AGENTS_INTERVAL = 2.0
_NEW_AGENTS_LINES = 10_000


@click.command()
@click.argument("source", metavar="FILE|DIR|URL")
@click.option("--sha256", metavar="HEX", help="The package's checksum.  [default: from .sha256]")
@json_option
@with_client
def deploy(client: Client, source: str, sha256: str | None, as_json: bool) -> None:
    """Deploy a package, or build a folder and deploy that. An upgrade loses no call."""
    with tempfile.TemporaryDirectory() as scratch:
        package = _package_from(source, sha256, Path(scratch, "package.apkg"))
        headers = {
            "accept": "text/event-stream",
            "content-type": "application/octet-stream",
            "content-length": str(package.stat().st_size),
        }
        with open(package, "rb") as file:
            reply = client.open("POST", "/v1/agents", file, headers)
    status: dict[str, Any] = {}
    for item in stream_items(reply):
        if "progress" in item:
            say(item["progress"], err=True)
        status = item.get("status", status)
    if as_json:
        print_json(status)
        return
    say(summary(status))
    print_permissions(status)
    for warning in status["warnings"]:
        say(f"Warning: {warning}", err=True)
    if status["exports"]:
        say(f"Call it:  par-supervisor call {status['name']} {status['exports'][0]} '{{}}'")
    say(f"Its API:  {client.url}/agents/{status['name']}/docs")


def _warn_of_packing(warning: str) -> None:
    """The manifest's own warnings come back with the status."""
    if not warning.startswith(MANIFEST_FILE):
        say(f"Warning: {warning}", err=True)


def _package_from(source: str, sha256: str | None, scratch: Path) -> Path:
    path = Path(source)
    if is_url(source):
        download(source, scratch, Settings().archive_limits, sha256)
        return scratch
    if path.is_dir():
        from apkg_tools.build import write_package

        with open(scratch, "wb") as file:
            write_package(path, file, warn=_warn_of_packing)
        path = scratch
    elif sha256 is None:
        verify_checksum(path)
    if sha256 and (digest := file_digest(path)) != "sha256:" + sha256.lower().removeprefix(
        "sha256:"
    ):
        raise PackageError(f"{source} is {digest}, not {sha256}. Check where it came from.")
    return path


@click.command()
@click.argument("name", required=False)
@json_option
@with_client
def status(client: Client, name: str | None, as_json: bool) -> None:
    """Show all agents, or one in full: workers, limits and its last failure."""
    found = client.json("GET", f"/v1/agents/{segment(name)}" if name else "/v1/agents")
    if as_json:
        print_json(found)
    elif name:
        print_details(found)
    else:
        print_overview(found["agents"])


@click.command()
@click.argument("name", required=False)
@click.option("-f", "--follow", is_flag=True, help="Keep printing new lines.")
@click.option("-n", "--lines", type=click.IntRange(0, 10**6), default=200, show_default=True)
@json_option
@with_client
def logs(client: Client, name: str | None, follow: bool, lines: int, as_json: bool) -> None:
    """Show what an agent printed, and what happened to its workers. With no NAME, all agents."""
    printing = threading.Lock()

    def show(agent: str, lines: int) -> None:
        path = f"/v1/agents/{segment(agent)}/logs?lines={lines}&follow={follow}"
        for line in codecs.iterdecode(client.open("GET", path), "utf-8", "replace"):
            with printing:
                say(_log_line(line.removesuffix("\n"), None if name else agent, as_json))

    with contextlib.suppress(KeyboardInterrupt):
        if name:
            show(name, lines)
        elif follow:
            _follow_all(client, show, lines)
        else:
            for agent in _agent_names(client):
                show(agent, lines)


def _agent_names(client: Client) -> list[str]:
    return [agent["name"] for agent in client.json("GET", "/v1/agents")["agents"]]


def _follow_all(client: Client, show: Callable[[str, int], None], lines: int) -> None:
    """Agents deployed later are shown from their start. It ends when the supervisor does."""
    readers: dict[str, threading.Thread] = {}
    output_closed = threading.Event()

    def read(agent: str, lines: int) -> None:
        try:
            show(agent, lines)
        except BrokenPipeError:
            output_closed.set()
        except (AgentError, click.ClickException, HTTPException, OSError):
            return  # It was removed, or the supervisor is gone, as the next listing will show.

    while not output_closed.is_set():
        names = _agent_names(client)
        for agent in names:
            if agent not in readers or not readers[agent].is_alive():
                earlier = 0 if agent in readers else lines
                readers[agent] = threading.Thread(target=read, args=(agent, earlier), daemon=True)
                readers[agent].start()
        readers = {agent: readers[agent] for agent in names}
        lines = _NEW_AGENTS_LINES
        output_closed.wait(_NEW_AGENTS_INTERVAL)


def _log_line(line: str, agent: str | None, as_json: bool) -> str:
    if not as_json:
        return f"{agent} {line}" if agent else line
    time, _, rest = line.partition(" [")
    source, _, text = rest.partition("] ")
    named = {"agent": agent} if agent else {}
    return json.dumps({**named, "time": time, "source": source, "text": text})


@click.command()
@click.argument("name")
@click.option("--purge", is_flag=True, help="Delete its workspace too.")
@with_client
def remove(client: Client, name: str, purge: bool) -> None:
    """Stop an agent and delete its settings, secrets and logs. Its workspace is kept."""
    client.json("DELETE", f"/v1/agents/{segment(name)}?purge={purge}")
    kept = f"Its workspace is kept, for the next agent called {name}."
    say(f"Removed {name}. {'Its workspace is deleted.' if purge else kept}")


def _lifecycle_command(action: str, text: str) -> click.Command:
    @click.command(action, help=text)
    @click.argument("name")
    @json_option
    @with_client
    def command(client: Client, name: str, as_json: bool) -> None:
        status = client.json("POST", f"/v1/agents/{segment(name)}/{action}")
        print_json(status) if as_json else say(summary(status))

    return command


start = _lifecycle_command("start", "Start a stopped, idle or failed agent.")
stop = _lifecycle_command("stop", "Stop an agent, after its calls in flight. `start` undoes it.")
restart = _lifecycle_command("restart", "Replace an agent's workers, losing no call.")
rollback = _lifecycle_command("rollback", "Return to the version before, or undo a rollback.")
