"""`par-supervisor deploy`."""

import json
import shlex
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import click

from apkg_tools.command_line import examples
from apkg_tools.errors import PackageError
from apkg_tools.layout import MANIFEST_FILE
from apkg_tools.package.archive import file_digest
from apkg_tools.package.checksum import verify_checksum
from apkg_tools.package.contents import ArchiveLimits
from par_supervisor.cli.client import Client
from par_supervisor.cli.config import check_pairs
from par_supervisor.cli.output import print_json, say, warn
from par_supervisor.cli.parameters import json_option, with_client
from par_supervisor.cli.status import print_permissions, summary
from par_supervisor.cli.upload import pack, upload, with_own_paths
from par_supervisor.packages.download import download, is_url
from par_wire.errors import AgentError

_PLACEHOLDERS = {"integer": 1, "number": 1, "boolean": False, "array": [], "object": {}}


@click.command(
    epilog=examples("par-supervisor deploy my-agent", "par-supervisor deploy my-agent-0.1.0.apkg")
)
@click.argument(
    "source",
    metavar="FILE|DIR|URL",
    type=click.Path(readable=False),
    help="An .apkg file, an agent's folder, or a package's URL.",
)
@click.option("--sha256", metavar="HEX", help="The package's checksum.  [default: from .sha256]")
@click.option(
    "--set",
    "pairs",
    metavar="KEY=VALUE",
    multiple=True,
    help="An override, as for `config set`, that takes effect with this deploy. Repeatable.",
)
@click.option(
    "--canary",
    metavar="PERCENT",
    type=click.IntRange(1, 99),
    help="Give it only this share of the calls, until `promote` or `rollback`.",
)
@json_option
@with_client
def deploy(
    client: Client,
    source: str,
    sha256: str | None,
    pairs: tuple[str, ...],
    canary: int | None,
    as_json: bool,
) -> None:
    """Deploy a package, or build a folder and deploy that.

    For an agent that is deployed already, this is an upgrade, and loses no call.
    """
    check_pairs(pairs)
    deploy_and_report(client, source, sha256, as_json, pairs, canary)


def deploy_and_report(
    client: Client,
    source: str,
    sha256: str | None = None,
    as_json: bool = False,
    pairs: tuple[str, ...] = (),
    canary: int | None = None,
) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        package = package_from(source, sha256, Path(scratch, "package.apkg"))
        try:
            with open(package, "rb") as file:
                status = upload(client, file, partial(say, err=True), pairs, canary)
        except AgentError as error:
            if is_url(source) or not Path(source).is_dir():
                raise
            raise AgentError(error.code, with_own_paths(error.message, Path(source))) from None
    if as_json:
        print_json(status)
        return
    say(summary(status))
    if canary:
        print_permissions(status["canary"] or status)
        say(f"Compare them:  par-supervisor status {status['name']}")
        say(f"Finish it:     par-supervisor promote {status['name']}")
        return
    print_permissions(status)
    warn(*status["warnings"])
    if exports := client.json("GET", f"/agents/{status['name']}")["exports"]:
        say(f"Call it:  {_example_call(status['name'], exports[0])}")
    say(f"Its API:  {client.url}/agents/{status['name']}/docs")


def _example_call(name: str, export: dict[str, Any]) -> str:
    """A command that calls the export, with a placeholder for each required field."""
    schema = export["input_schema"]
    fields = schema.get("properties", {})
    given = {
        field: _PLACEHOLDERS.get(str(fields.get(field, {}).get("type")), "...")
        for field in schema.get("required", ())
    }
    return shlex.join(["par-supervisor", "call", name, export["name"], json.dumps(given)])


def package_from(source: str, sha256: str | None, scratch: Path) -> Path:
    """The checked archive: the file itself, or `scratch` once it is built or downloaded."""
    path = Path(source)
    if is_url(source):
        download(source, scratch, ArchiveLimits(), sha256)
        return scratch
    if not path.exists():
        raise PackageError(f"{source} does not exist. Give an agent's folder, an .apkg or a URL.")
    if path.name == MANIFEST_FILE:
        raise PackageError(f"Give the folder that holds {MANIFEST_FILE}, which is {path.parent}")
    if path.is_dir():
        with open(scratch, "wb") as file:
            pack(path, file, warn)
        path = scratch
    elif sha256 is None:
        verify_checksum(path)
    wanted = sha256 and "sha256:" + sha256.lower().removeprefix("sha256:")
    if wanted and (digest := file_digest(path)) != wanted:
        raise PackageError(f"{source} is {digest}, not {sha256}. Check where it came from.")
    return path
