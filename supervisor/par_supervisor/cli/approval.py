"""Shows what a model's agent or fix asks for, and gets the user's approval before it is deployed.

All of it is read from the files to be deployed, never from what the builder says about them.
"""

import json
import shutil
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import click

from apkg_tools.manifest import Manifest
from apkg_tools.manifest.network import describe_network
from apkg_tools.project.build_files import is_used_in_a_build
from apkg_tools.reader import read_manifest
from par_supervisor.cli.output import harmless, indented, say

allow_access_option = click.option(
    "--allow-access",
    is_flag=True,
    help="Approve the dependencies, hosts, secrets and other access that the model asks for.",
)


def needs_of_new_agent(manifest: Manifest) -> list[str]:
    # A workflow always has `network: true`, for its tools, so only a list is the model's wish.
    hosts = manifest.network if isinstance(manifest.network, list) else []
    needs = {
        "Dependencies": ", ".join(manifest.dependencies),
        "Network": hosts and describe_network(hosts),
        "Secrets": ", ".join(manifest.secrets),
    }
    return [f"{label}: {text}" for label, text in needs.items() if text]


def needs_of_fix(folder: Path, changes: Mapping[str, str]) -> list[str]:
    """Each key of the manifest that the changes alter, and each changed file that a build uses."""
    with changed_copy(folder, changes) as copy:
        old, new = read_manifest(folder).manifest, read_manifest(copy).manifest
    if new.name != old.name:
        raise click.ClickException(f"The fix renames {old.name}, so it was not tried.")
    before, after = old.model_dump(mode="json"), new.model_dump(mode="json")
    needs = [
        f"{key}: {json.dumps(before[key])} becomes {json.dumps(value)}"
        for key, value in after.items()
        if value != before[key]
    ]
    built = [name for name in changes if is_used_in_a_build(name, new)]
    return needs + [f"{name}: changed, and an install or a build may use it" for name in built]


@contextmanager
def changed_copy(folder: Path, changes: Mapping[str, str]) -> Iterator[Path]:
    """The folder with these changes, for reading its manifest and workflow."""
    if all(name.endswith(".py") for name in changes):  # They can alter neither.
        yield folder
        return
    with tempfile.TemporaryDirectory() as scratch:
        copy = shutil.copytree(folder, Path(scratch, "agent"), symlinks=True)
        for path in copy.rglob("*"):
            if (name := path.relative_to(copy).as_posix()) in changes:
                path.unlink()  # It may be a link, or read-only.
                path.write_bytes(changes[name].encode())
        yield copy


def approved(heading: str, needs: list[str], allow_access: bool) -> bool:
    say(harmless("\n".join([heading, *map(indented, needs)])), err=True)
    return allow_access or (has_terminal() and confirmed("Allow this?"))


def has_terminal() -> bool:
    """Only a terminal can approve. A piped `y` was written before anything was shown."""
    return sys.stdin is not None and sys.stdin.isatty()


def confirmed(question: str) -> bool:
    try:
        return click.confirm(question, err=True)
    except click.Abort:  # No terminal, or Ctrl+C.
        say("", err=True)
        return False
