"""The `par-supervisor` command."""

import click

from par_supervisor.cli import access, agents, call, config, create, doctor, repair, runs, serve
from par_supervisor.cli.completion import add_completion
from par_supervisor.cli.dev import dev


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="par-supervisor", prog_name="par-supervisor")
def main() -> None:
    """Run agents on this machine. Start with `par-supervisor serve`, then `deploy` one.

    The other commands find the supervisor through its data folder, or through --url (PAR_URL)
    with a token in PAR_TOKEN.
    """


for command in (
    *(serve.serve, doctor.doctor, call.call, runs.runs, config.config, access.secret, access.token),
    *(agents.deploy, agents.status, agents.logs, agents.remove, *agents.LIFECYCLE_COMMANDS),
    *(create.create, repair.repair),
):
    main.add_command(command)
main.add_command(dev)
add_completion(main)
