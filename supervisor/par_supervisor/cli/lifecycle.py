"""`par-supervisor start`, `stop`, `restart`, `rollback`, `promote` and `remove`."""

import click

from apkg_tools.command_line import examples
from par_supervisor.cli.client import Client, segment
from par_supervisor.cli.output import print_json, say
from par_supervisor.cli.parameters import agent_argument, json_option, with_client
from par_supervisor.cli.status import summary


@click.command(epilog=examples("par-supervisor remove my-agent"))
@agent_argument
@click.option("--purge", is_flag=True, help="Delete its workspace too.")
@with_client
def remove(client: Client, name: str, purge: bool) -> None:
    """Stop an agent and delete its settings, secrets and logs. Its workspace is kept."""
    client.json("DELETE", f"/v1/agents/{segment(name)}?purge={purge}")
    kept = f"Its workspace is kept, for the next agent called {name}."
    say(f"Removed {name}. {'Its workspace is deleted.' if purge else kept}")


def _lifecycle_command(action: str, text: str) -> click.Command:
    @click.command(action, help=text, epilog=examples(f"par-supervisor {action} my-agent"))
    @agent_argument
    @json_option
    @with_client
    def command(client: Client, name: str, as_json: bool) -> None:
        status = client.json("POST", f"/v1/agents/{segment(name)}/{action}")
        print_json(status) if as_json else say(summary(status))

    return command


start = _lifecycle_command("start", "Start a stopped, idle or failed agent.")
stop = _lifecycle_command("stop", "Stop an agent, after its calls in flight. `start` undoes it.")
restart = _lifecycle_command("restart", "Replace an agent's workers, losing no call.")
rollback = _lifecycle_command("rollback", "Drop the canary, or return to the version before.")
promote = _lifecycle_command("promote", "Give the canary every call.")
