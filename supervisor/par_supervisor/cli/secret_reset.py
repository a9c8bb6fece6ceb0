"""`par-supervisor secret reset`: the way on when the key of the secrets is lost."""

import sqlite3
from contextlib import closing
from pathlib import Path

import click

from apkg_tools.command_line import examples
from par_supervisor.cli.output import say
from par_supervisor.cli.parameters import data_dir_option
from par_supervisor.core.data_folder import DataFolder
from par_supervisor.core.errors import CannotServe, storage_failure


@click.command("reset", epilog=examples("par-supervisor secret reset --data-dir data"))
@data_dir_option("The data folder, with no supervisor running")
@click.option("-y", "--yes", is_flag=True, help="Don't ask first.")
def reset_secrets(data_dir: Path, yes: bool) -> None:
    """Delete every agent's secrets, for when their key is lost. All else is kept."""
    # Imported here, so that the other `secret` commands start quickly.
    from par_supervisor.store.checks import check_before_serving
    from par_supervisor.store.database import open_database

    data = DataFolder(data_dir)
    if not data.database.exists():
        raise click.ClickException(f"There is no store in {data.root}. Check --data-dir.")
    try:
        if not data.try_lock():
            raise CannotServe(f"A supervisor is serving {data.root}, so it has the key.")
        check_before_serving(data)
        with closing(open_database(data.database)) as db:
            names = db.execute("SELECT agent, key FROM secrets ORDER BY agent, key").fetchall()
            if names and not yes:
                click.confirm(f"Delete all secrets ({len(names)}) in {data.root}?", abort=True)
            db.execute("DELETE FROM secrets")
    except CannotServe as error:
        raise click.ClickException(str(error)) from None
    except sqlite3.Error as error:
        raise click.ClickException(storage_failure(error).message) from None
    say("Deleted. Start the supervisor, and store each again:" if names else "It has no secrets.")
    for agent, name in names:
        say(f"  par-supervisor secret set {agent} {name}")
