"""`par-supervisor doctor`."""

from dataclasses import asdict

import click

from apkg_tools.command_line import examples
from par_supervisor.cli.output import print_json, print_table
from par_supervisor.cli.parameters import (
    json_option,
)


@click.command(epilog=examples("par-supervisor doctor"))
@json_option
def doctor(as_json: bool) -> None:
    """Say what this machine can enforce, and how to get the rest.

    Run it as the user who will serve. It changes nothing, and needs no supervisor.
    """
    from par_supervisor.doctor import examine

    try:
        findings = examine()
    except ValueError as error:  # A typo in PAR_DISABLE_KERNEL_FEATURES.
        raise click.UsageError(str(error)) from None
    if as_json:
        print_json({"findings": [asdict(finding) for finding in findings]})
        return
    print_table(
        ["CHECK", "RESULT", "DETAIL"],
        [(found.topic, "ok" if found.ok else "limited", found.detail) for found in findings],
    )
    for fix in dict.fromkeys(found.fix for found in findings if found.fix and not found.ok):
        click.echo(f"\nTo improve on that: {fix}")
