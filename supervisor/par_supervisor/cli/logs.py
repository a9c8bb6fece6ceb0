"""`par-supervisor logs`."""

import codecs
import json
import threading
from collections.abc import Callable, Iterator
from http.client import HTTPException, HTTPResponse

import click

from apkg_tools.command_line import examples
from par_supervisor.cli.client import Client, segment
from par_supervisor.cli.output import say
from par_supervisor.cli.parameters import json_option, optional_agent_argument, with_client
from par_wire.errors import AgentError

_NEW_AGENTS_INTERVAL = 2.0
_NEW_AGENTS_LINES = 10_000


def parse_line(line: str) -> tuple[str, str, str]:
    time, _, rest = line.partition(" [")
    source, _, text = rest.partition("] ")
    return time, source, text


def read_log(client: Client, agent: str, lines: int, follow: bool = False) -> Iterator[str]:
    """The request is made at once, and the lines are read as they are asked for."""
    path = f"/v1/agents/{segment(agent)}/logs?lines={lines}&follow={follow}"
    return _lines_of(client.open("GET", path))


def _lines_of(reply: HTTPResponse) -> Iterator[str]:
    with reply:
        for line in codecs.iterdecode(reply, "utf-8", "replace"):
            yield line.removesuffix("\n")


@click.command(epilog=examples("par-supervisor logs my-agent -f"))
@optional_agent_argument(help="The agent.  [default: all agents]")
@click.option("-f", "--follow", is_flag=True, help="Keep printing new lines, until Ctrl+C.")
@click.option(
    "-n",
    "--lines",
    type=click.IntRange(0, 10**6),
    metavar="N",
    default=200,
    show_default=True,
    help="How many earlier lines to show.",
)
@json_option
@with_client
def logs(client: Client, name: str | None, follow: bool, lines: int, as_json: bool) -> None:
    """Show an agent's output, and what happened to its workers."""
    printing = threading.Lock()

    def show(agent: str, lines: int) -> None:
        for line in read_log(client, agent, lines, follow):
            with printing:
                say(_shown(line, None if name else agent, as_json))

    if name:
        show(name, lines)
    elif follow:
        _follow_all(client, show, lines)
    else:
        for agent in client.agent_names():
            show(agent, lines)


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
        names = client.agent_names()
        for agent in names:
            if agent not in readers or not readers[agent].is_alive():
                earlier = 0 if agent in readers else lines
                readers[agent] = threading.Thread(target=read, args=(agent, earlier), daemon=True)
                readers[agent].start()
        readers = {agent: readers[agent] for agent in names}
        lines = _NEW_AGENTS_LINES
        output_closed.wait(_NEW_AGENTS_INTERVAL)


def _shown(line: str, agent: str | None, as_json: bool) -> str:
    if not as_json:
        return f"{agent} {line}" if agent else line
    named = {"agent": agent} if agent else {}
    time, source, text = parse_line(line)
    return json.dumps(named | {"time": time, "source": source, "text": text})
