"""`par-supervisor backup` and `restore`."""

import io
import os
import sys
import tempfile
from http.client import HTTPResponse
from pathlib import Path
from typing import IO

import click

from apkg_tools.command_line import examples, file_problem
from apkg_tools.parsing.units import format_size
from par_supervisor.cli.client import Client
from par_supervisor.cli.output import say, warn
from par_supervisor.cli.parameters import data_dir_option, with_client
from par_supervisor.core.data_folder import DataFolder
from par_supervisor.core.errors import CannotServe
from par_supervisor.features.backup.archive import BadBackup, Reader
from par_wire.disk import flush_to_disk


@click.command(
    epilog=examples(
        "par-supervisor backup par.tar.gz", "par-supervisor restore par.tar.gz --data-dir restored"
    )
)
@click.argument(
    "file",
    type=click.Path(dir_okay=False, allow_dash=True, path_type=Path),
    help="The .tar.gz to write, or - for standard output.",
)
@with_client
def backup(client: Client, file: Path) -> None:
    """Copy the data folder to FILE, while serving.

    The backup holds every secret, and their key unless you gave PAR one. FILE is replaced only by
    a whole backup of a store that has passed its checks.
    """
    if str(file) == "-":
        if sys.stdout.isatty():
            raise click.UsageError("A backup is not text. Name a file, or redirect the output.")
        _download(client, sys.stdout.buffer)
        return
    if file.exists() and not file.is_file():
        raise click.UsageError(f"{file} is not a regular file. Use - and redirect the output.")
    try:
        descriptor, draft = tempfile.mkstemp(prefix=".par-backup-", dir=file.parent)
    except OSError as error:
        raise click.ClickException(f"Can't write in {file_problem(error, file.parent)}") from None
    try:
        with open(descriptor, "wb") as destination:
            _download(client, destination)
        flush_to_disk(Path(draft))
        os.replace(draft, file)
        flush_to_disk(file.parent)
    except OSError as error:
        if isinstance(error, ConnectionError):
            raise
        raise click.ClickException(f"Can't write {file_problem(error, file)}") from None
    finally:
        Path(draft).unlink(missing_ok=True)
    say(f"Wrote {file} ({format_size(file.stat().st_size)}). It holds secrets: keep it private.")


def _download(client: Client, destination: IO[bytes]) -> None:
    """The archive is read as it is written, which checks it."""
    with client.open("POST", "/v1/backup") as reply:
        reader = Reader(_Tee(reply, destination))
        try:
            for _ in reader:
                pass
        except BadBackup as error:
            raise click.ClickException(f"{error} The supervisor's log may say why.") from None
    warn(*reader.warnings)


class _Tee(io.BufferedIOBase):
    def __init__(self, source: HTTPResponse, copy: IO[bytes]) -> None:
        self._source = source
        self._copy = copy

    def read(self, size: int | None = None) -> bytes:
        chunk = self._source.read(size)
        self._copy.write(chunk)
        return chunk


@click.command(
    epilog=examples(
        "par-supervisor restore par.tar.gz --data-dir restored",
        "par-supervisor serve --data-dir restored",
    )
)
@click.argument("file", type=click.File("rb"), help="What `backup` wrote, or - for standard input.")
@data_dir_option("A new or empty folder")
def restore(file: IO[bytes], data_dir: Path) -> None:
    """Unpack a backup into an empty data folder.

    Run it as the user who will serve from that folder.
    """
    # Imported here, so that `backup` starts quickly.
    from par_supervisor.features.backup.restore import restore as restore_into

    data = DataFolder(data_dir)
    try:
        warn(*restore_into(file, data))
    except OSError as error:
        raise click.ClickException(f"Nothing was restored. {file_problem(error)}") from None
    except (BadBackup, CannotServe) as error:
        raise click.ClickException(f"Nothing was restored. {error}") from None
    say(f"Restored. Serve it with: par-supervisor serve --data-dir {data.root}")
