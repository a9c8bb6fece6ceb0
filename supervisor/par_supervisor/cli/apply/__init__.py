"""`par-supervisor apply`."""

import json
import os
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click

from apkg_tools.command_line import examples
from apkg_tools.errors import PackageError
from apkg_tools.package.archive import file_digest
from apkg_tools.parsing.findings import Findings
from par_supervisor.cli.apply.fleet_file import Entry, read_fleet_file
from par_supervisor.cli.apply.identity import identity
from par_supervisor.cli.apply.packages import Packages
from par_supervisor.cli.client import Client
from par_supervisor.cli.output import indented, say, warn
from par_supervisor.cli.parameters import with_client
from par_supervisor.cli.status import summary
from par_wire.errors import AgentError

Json = dict[str, Any]


@click.command(
    epilog=examples("par-supervisor apply fleet.yaml --dry-run", "par-supervisor apply fleet.yaml")
)
@click.argument(
    "file",
    type=click.Path(path_type=Path, readable=False),
    help="A fleet file: each agent's package, config and secrets' names.",
)
@click.option("--dry-run", is_flag=True, help="Print what would change, and change nothing.")
@click.option(
    "--prune", is_flag=True, help="Remove the agents that this file deployed, and no longer lists."
)
@with_client
def apply(client: Client, file: Path, dry_run: bool, prune: bool) -> None:
    """Make the agents match a fleet file. Nothing changes if the file has a mistake."""
    findings = Findings(str(file))
    fleet = read_fleet_file(file, findings)
    owner = fleet.name or identity(file)
    deployed = {it["name"]: it for it in client.json("GET", "/v1/agents")["agents"]}
    with tempfile.TemporaryDirectory() as scratch:
        packages, planned = Packages(file.parent, Path(scratch)), []
        for name, entry in fleet.agents.items():
            key = f"agents.{name}"
            try:
                if not findings.failed(key):
                    request = _request(name, entry, owner, packages, deployed.get(name, {}))
                    planned.append((request, request.send(client, dry_run=True)))
            except PackageError as error:
                findings.error(f"{key}.package", str(error).replace("\n", " "))
            except AgentError as error:
                if error.status in (401, 403):  # No line of the file is at fault.
                    raise
                key += _KEY_OF_ERROR.get(error.code, "")
                findings.error(key, error.message.replace("\n", " "))
        findings.raise_errors()
        warn(*findings.warnings)
        owned = [name for name, status in deployed.items() if status["applied_by"] == owner]
        dropped = [name for name in owned if name not in fleet.agents]
        _print_plan(planned, dropped, prune)
        changing = [request for request, plan in planned if plan["changes"]]
        removing = dropped if prune else []
        if not changing and not removing:
            say("Nothing to change.")
        elif dry_run:
            say("This was a dry run: nothing was changed.")
        else:
            _carry_out(client, changing, removing)


_KEY_OF_ERROR = {
    "invalid_package": ".package",
    "invalid_config": ".config",
    "missing_secret": ".secrets",
}


@dataclass(frozen=True, repr=False)
class _Request:
    name: str
    wanted: Json  # It holds secrets' values.
    archive: Path | None

    def send(self, client: Client, *, dry_run: bool) -> Json:
        head = json.dumps(self.wanted).encode() + b"\n"
        size = len(head) + (self.archive.stat().st_size if self.archive else 0)
        headers = {"content-type": "application/octet-stream", "content-length": str(size)}
        path = f"/v1/agents/{self.name}?dry_run={dry_run}"
        with client.open("PUT", path, self._body(head), headers) as reply:
            return dict(json.load(reply))

    def _body(self, head: bytes) -> Iterator[bytes]:
        yield head
        if self.archive:
            with self.archive.open("rb") as file:
                yield from iter(lambda: file.read(2**20), b"")


def _request(name: str, entry: Entry, owner: str, packages: Packages, status: Json) -> _Request:
    wanted: Json = {"config": entry.config}
    if entry.secrets is not None:
        # CI systems give a secret that is not set as an empty variable.
        wanted["secrets"] = {key: os.environ.get(key) or None for key in entry.secrets}
    if entry.package is None:
        return _Request(name, wanted, None)
    archive = packages.find(name, entry.package)
    wanted |= {"digest": file_digest(archive), "applied_by": owner}
    return _Request(name, wanted, None if wanted["digest"] == status.get("digest") else archive)


def _print_plan(planned: list[tuple[_Request, Json]], dropped: list[str], prune: bool) -> None:
    for request, plan in planned:
        verb = "create" if plan["status"] is None else "change" if plan["changes"] else "unchanged"
        say(f"{request.name}: {verb}")
        for line in (*plan["changes"], *plan["notes"]):
            say(indented(line))
    for name in dropped:
        fate = "remove, and keep its workspace" if prune else "not in the file; --prune removes it"
        say(f"{name}: {fate}")


def _carry_out(client: Client, changing: list[_Request], removing: list[str]) -> None:
    """One agent's failure holds up no other. It stops removals: it may be their replacement."""
    failed = []
    for request in changing:
        try:
            status = request.send(client, dry_run=False)["status"]
            say(summary(status))
            warn(*status["warnings"])
        except AgentError as error:
            failed.append(request.name)
            say(f"{request.name} failed:\n{indented(error.message)}", err=True)
    if failed:
        kept = " Nothing was pruned." if removing else ""
        raise click.ClickException(f"Failed: {', '.join(failed)}.{kept} Fix it, and apply again.")
    for name in removing:
        client.json("DELETE", f"/v1/agents/{name}")
        say(f"Removed {name}. Its workspace is kept.")
