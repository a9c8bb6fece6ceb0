"""The arguments and options that commands share."""

import functools
import http.client
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from apkg_tools.local_supervisor import default_data_dir
from par_supervisor.cli.client import Client
from par_supervisor.cli.completion import complete_agent

Command = Callable[..., None]

agent_argument = click.argument(
    "name", shell_complete=complete_agent, help="The agent, as `par-supervisor status` lists it."
)
optional_agent_argument = functools.partial(
    click.argument, "name", required=False, shell_complete=complete_agent
)
run_argument = click.argument("run_id", help="The run, as `par-supervisor runs list` lists it.")
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
url_option = click.option(
    "--url", envvar="PAR_URL", metavar="URL", help="The supervisor's address; or set PAR_URL."
)


def data_dir_option(what: str = "A local supervisor's data folder") -> Callable[[Command], Command]:
    return click.option(
        "--data-dir",
        envvar="PAR_DATA_DIR",
        type=click.Path(path_type=Path, readable=False),
        default=default_data_dir,
        help=f"{what}; or set PAR_DATA_DIR.",
    )


def with_client(command: Command) -> Command:
    """Give a command --url and --data-dir, and their Client as its first argument."""

    @url_option
    @data_dir_option()
    @functools.wraps(command)
    def run(url: str | None, data_dir: Path, **arguments: Any) -> None:
        try:
            command(Client(url, data_dir), **arguments)
        except BrokenPipeError:
            raise  # Click ends quietly on it.
        except (http.client.HTTPException, ConnectionError):
            raise click.ClickException(
                "The supervisor's answer was cut off. Check that it still runs, and see its log."
            ) from None

    return run
