"""The `apkg` command."""

import json
import os
import shlex
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import click

from apkg_tools import adopt as adoption
from apkg_tools.adopt import report
from apkg_tools.code_check import check_code
from apkg_tools.command_line import Program, examples
from apkg_tools.errors import PackageError
from apkg_tools.layout import MANIFEST_FILE
from apkg_tools.manifest.near_misses import refuse_near_misses
from apkg_tools.manifest.schema import manifest_schema
from apkg_tools.package import signing
from apkg_tools.package.archive import unpack
from apkg_tools.package.build import build_package
from apkg_tools.package.checksum import verify_checksum
from apkg_tools.package.scaffold import TEMPLATES, create_agent
from apkg_tools.package.source import check_source
from apkg_tools.package.summary import as_table, summarise
from apkg_tools.project.carried import lay_out
from apkg_tools.reader import Draft, Loaded

# Not checked by Click: a missing file is a failure (status 1), not wrong usage (2).
_PATH = click.Path(path_type=Path, readable=False)
_package_argument = click.argument(
    "package", metavar="FILE", type=_PATH, help="An .apkg file, from `apkg build`."
)


class _Problems(click.ClickException):
    """Prints errors and warnings one to a line, as a compiler does."""

    def show(self, file: IO[Any] | None = None) -> None:
        for line in self.message.split("\n"):
            click.echo(line if line.startswith("warning: ") else f"error: {line}", file, err=True)


class _Apkg(Program):
    def failure(self, message: str) -> click.ClickException:
        return _Problems(message)


@click.group(
    cls=_Apkg,
    epilog=examples(
        "apkg init my-agent", "apkg build my-agent", "par-supervisor deploy my-agent-0.1.0.apkg"
    ),
)
@click.version_option(package_name="par-supervisor", prog_name="apkg")
def main() -> None:
    """Make and check agent packages. `apkg COMMAND --help` explains each command."""


@main.command(epilog=examples("apkg init my-agent", "apkg init my-bot --template model"))
@click.argument(
    "folder", metavar="DIR", type=_PATH, help="The folder to write. Its name becomes the agent's."
)
@click.option(
    "--template",
    type=click.Choice(list(TEMPLATES)),
    default="function",
    show_default=True,
    help="A plain function, a FastAPI app, a function that asks a model, or a workflow.",
)
def init(folder: Path, template: str) -> None:
    """Start a new agent in DIR."""
    name, files = create_agent(folder, template)
    export, example = TEMPLATES[template]
    click.echo(f"Created the agent {name} in {folder}: {', '.join(files)}\n")
    click.echo("Next, with `par-supervisor serve` running in another terminal:")
    click.echo(f"  par-supervisor deploy {shlex.quote(str(folder))}")
    click.echo(f"  par-supervisor call {name} {export} {shlex.quote(example)}")


@main.command(epilog=examples("apkg adopt my-project", "apkg adopt . --entry app/main.py"))
@click.argument("folder", metavar="DIR", type=_PATH, help="A project that has no agent.yaml.")
@click.option("--entry", metavar="FILE", help="The file in DIR to run, if there are several.")
def adopt(folder: Path, entry: str | None) -> None:
    """Write agent.yaml for an existing project."""
    proposal = adoption.adopt(folder, entry)
    click.echo(report.findings(folder, proposal))
    _warn(*check_source(folder).warnings)
    click.echo(report.next_steps(folder, proposal))


@main.command(epilog=examples("apkg validate my-agent"))
@click.argument(
    "path",
    metavar="DIR|FILE",
    type=_PATH,
    default=".",
    help="An agent's folder, or a package.  [default: the current folder]",
)
@click.option("--strict", is_flag=True, help="Fail on warnings too.")
def validate(path: Path, strict: bool) -> None:
    """Check a folder or a package, without running its code."""
    if not path.exists():
        raise PackageError(f"{path} does not exist. Give an agent's folder or an .apkg file.")
    if path.is_dir() or path.name == MANIFEST_FILE:
        checked: Loaded = check_source(path if path.is_dir() else path.parent)
    else:
        with _unpacked(path) as folder:
            top = folder.with_name("sources")
            draft = Draft(lay_out(folder, top), top=top)
            check_code(draft)
            checked = draft.finish()
    refuse_near_misses(checked.near_misses)
    _warn(*checked.warnings)
    if strict and checked.warnings:
        raise PackageError("With --strict, a warning is a failure. Correct each one above.")
    click.echo(f"{checked.manifest.name} {checked.manifest.version} is valid.")


@main.command(
    epilog=examples("apkg build my-agent", "apkg build my-agent -o dist/ --sign release.key")
)
@click.argument(
    "folder",
    metavar="DIR",
    type=_PATH,
    default=".",
    help="The folder with agent.yaml.  [default: the current folder]",
)
@click.option(
    "-o",
    "--output",
    metavar="FILE_OR_DIR",
    help="Where to write it.  [default: the current folder]",
)
@click.option("--sign", metavar="KEY", type=_PATH, help="A .key file from `apkg keygen`.")
def build(folder: Path, output: str | None, sign: Path | None) -> None:
    """Pack DIR into NAME-VERSION.apkg, and print its path."""
    if output and output.endswith(os.sep):
        os.makedirs(output, exist_ok=True)
    click.echo(build_package(folder, Path(output or "."), sign, _warn))


@main.command(epilog=examples("apkg inspect my-agent-0.1.0.apkg"))
@_package_argument
@click.option("--json", "as_json", is_flag=True, help="Print JSON, with the whole manifest.")
def inspect(package: Path, as_json: bool) -> None:
    """Show what a package holds and asks for."""
    with _unpacked(package) as folder:
        summary = summarise(package, folder)
    click.echo(json.dumps(summary, indent=2) if as_json else as_table(summary))
    if not as_json:
        _warn(*summary["warnings"])


@main.command(epilog=examples("apkg keygen release", "apkg build my-agent --sign release.key"))
@click.argument("name", type=_PATH, help="The path of the two files, without .key or .pub.")
def keygen(name: Path) -> None:
    """Make a signing key, NAME.key, and its public half, NAME.pub."""
    private, public = signing.generate_keys(name)
    click.echo(f"Fingerprint  {signing.fingerprint(signing.load_public_key(public))}")
    click.echo(f"Keep secret  {private}  (for `apkg build --sign`)")
    click.echo(f"Hand out     {public}  (for `apkg verify --key` and `serve --trust-key`)")


@main.command(epilog=examples("apkg verify my-agent-0.1.0.apkg --key release.pub"))
@_package_argument
@click.option(
    "--key",
    "key_files",
    metavar="PUBLIC_KEY",
    type=_PATH,
    multiple=True,
    help="Require a signature by this key. Repeat it to accept any of several.",
)
def verify(package: Path, key_files: tuple[Path, ...]) -> None:
    """Check a package's checksum and signature."""
    keys = [signing.load_public_key(path) for path in key_files]
    with _unpacked(package) as folder:
        has_checksum = verify_checksum(package)
        if keys:
            signature = f"valid, by the trusted key {signing.verify_signature(folder, keys)}"
        elif signer := signing.find_signer(folder):
            signature = f"intact, by {signing.fingerprint(signer)}; give --key to check who that is"
        else:
            signature = "none"
    click.echo("Archive    intact")
    click.echo(f"Checksum   {'matches' if has_checksum else 'not checked: no .sha256 beside it'}")
    click.echo(f"Signature  {signature}")


@main.command(epilog=examples("apkg schema > agent.schema.json"))
def schema() -> None:
    """Print the JSON Schema of agent.yaml, for editors."""
    click.echo(manifest_schema(), nl=False)


def _warn(*warnings: str) -> None:
    for warning in warnings:
        click.echo(f"warning: {warning}", err=True)


@contextmanager
def _unpacked(package: Path) -> Iterator[Path]:
    if package.is_dir():
        raise PackageError(f"{package} is a folder. Give the file that `apkg build` makes of it.")
    with tempfile.TemporaryDirectory(prefix="apkg-") as scratch:
        unpack(package, Path(scratch) / "package")
        yield Path(scratch) / "package"
