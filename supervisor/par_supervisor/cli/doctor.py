"""`par-supervisor doctor`."""

from dataclasses import asdict

import click

from par_supervisor.cli.output import json_option, print_json, print_table


@click.command()
@json_option
def doctor(as_json: bool) -> None:
    """Say what this machine can enforce for this user, and how to get the rest."""
    from par_supervisor.doctor import examine

    findings = examine()
    if as_json:
        print_json({"findings": [asdict(finding) for finding in findings]})
        return
    print_table(
        ["CHECK", "RESULT", "DETAIL"],
        [(found.topic, "ok" if found.ok else "limited", found.detail) for found in findings],
    )
    for fix in dict.fromkeys(found.fix for found in findings if found.fix and not found.ok):
        click.echo(f"\nTo improve on that: {fix}")
