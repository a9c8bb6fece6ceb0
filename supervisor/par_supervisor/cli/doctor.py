"""`par-supervisor doctor`."""

from dataclasses import asdict
from pathlib import Path

import click

from apkg_tools.command_line import examples
from par_supervisor.cli.output import print_json, print_table
from par_supervisor.cli.parameters import data_dir_option, json_option
from par_supervisor.core.data_folder import DataFolder


@click.command(epilog=examples("par-supervisor doctor", "par-supervisor doctor --data-dir data"))
@data_dir_option("The data folder to check")
@json_option
def doctor(data_dir: Path, as_json: bool) -> None:
    """Say what this machine can enforce, and check the store.

    Run it as the user who will serve. It changes nothing, and needs no supervisor. It exits with
    status 1 if the store is damaged or can't be read.
    """
    from par_supervisor.cli.diagnosis import examine, examine_store

    try:
        findings = examine()
    except ValueError as error:  # A typo in PAR_DISABLE_KERNEL_FEATURES.
        raise click.UsageError(str(error)) from None
    findings.append(store := examine_store(DataFolder(data_dir)))
    if as_json:
        print_json({"findings": [asdict(finding) for finding in findings]})
    else:
        print_table(
            ["CHECK", "RESULT", "DETAIL"],
            [(found.topic, found.result, found.detail) for found in findings],
        )
        for fix in dict.fromkeys(found.fix for found in findings if found.fix and not found.ok):
            click.echo(f"\nTo improve on that: {fix}")
    if store.damaged or store.unreadable:
        raise SystemExit(1)
