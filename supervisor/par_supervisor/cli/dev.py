"""`par-supervisor dev`: watches a folder, and has it redeployed on each save."""

import contextlib
import os
import signal
from collections.abc import Iterable
from pathlib import Path

import click

from apkg_tools.command_line import examples
from apkg_tools.errors import PackageError
from apkg_tools.layout import MANIFEST_FILE
from apkg_tools.package.source import packed_paths
from apkg_tools.reader import read_manifest
from par_supervisor.cli.dev_session import DevSession
from par_supervisor.cli.dev_supervisor import Check, find_or_start_supervisor
from par_supervisor.cli.parameters import data_dir_option, url_option

# An editor's save is several events, so the folder must be quiet for this long first.
_QUIET_MS = 15
_LONGEST_BURST_MS = 500
_CHECK_MS = 200


@click.command(epilog=examples("apkg init my-agent", "par-supervisor dev my-agent"))
@click.argument(
    "folder",
    metavar="DIR",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    default=".",
    help="The folder with agent.yaml.  [default: the current folder]",
)
@url_option
@data_dir_option()
@click.option(
    "--port",
    type=click.IntRange(1, 65535),
    metavar="PORT",
    help="The HTTP port of a supervisor that this starts.",
)
def dev(folder: Path, url: str | None, data_dir: Path, port: int | None) -> None:
    """Redeploy a folder on each save, and show the agent's output.

    It runs until Ctrl+C. A version that doesn't start leaves the last good one serving. If no
    supervisor is running, this starts one, which takes the PAR_* variables of `serve`.
    """
    if not (folder / MANIFEST_FILE).is_file():
        raise click.ClickException(f"{folder} has no {MANIFEST_FILE}. Make one with: apkg init DIR")
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if number != signal.SIGHUP or signal.getsignal(number) is not signal.SIG_IGN:  # nohup
            signal.signal(number, signal.default_int_handler)
    flags = ["--port", str(port)] if port else []
    if "PAR_BUNDLED" not in os.environ and not _calls_others(folder):
        flags += ["--bundled", "none"]
    with (
        contextlib.suppress(KeyboardInterrupt),
        find_or_start_supervisor(url, data_dir, flags) as (client, check),
    ):
        _watch(folder, DevSession(client, folder), check)


def _calls_others(folder: Path) -> bool:
    try:
        return bool(read_manifest(folder).manifest.calls)
    except PackageError:
        return False


def _watch(folder: Path, session: DevSession, check: Check) -> None:
    from watchfiles import watch

    deployed = None
    outside: dict[Path, object] = {}
    # The first deploy waits for the watch to begin, so that no save falls between the two.
    for changes in watch(
        folder,
        step=_QUIET_MS,
        debounce=_LONGEST_BURST_MS,
        rust_timeout=_CHECK_MS,
        yield_on_timeout=True,
        ignore_permission_denied=True,
    ):
        check()
        if not changes and deployed is not None and _stamp_each(outside) == outside:
            continue
        stamps = _stamps(folder)
        outside = _stamp_each(_carried(folder, stamps))
        if stamps != deployed:
            deployed = stamps
            session.deploy()


def _carried(folder: Path, stamps: object) -> set[Path]:
    """The packed files outside the folder, and their folders. These are polled, not watched."""
    root, packed = folder.resolve(), stamps if isinstance(stamps, dict) else {}
    return {each for p in packed if not p.is_relative_to(root) for each in (p, p.parent)}


def _stamps(folder: Path) -> object:
    """Changes when a file that would be packed does, and for no other file."""
    try:
        return _stamp_each(packed_paths(folder))
    except (PackageError, OSError):
        return object()


def _stamp_each(paths: Iterable[Path]) -> dict[Path, object]:
    stamps: dict[Path, object] = {}
    for path in paths:
        with contextlib.suppress(OSError):
            status = path.lstat()
            stamps[path] = (status.st_ino, status.st_size, status.st_ctime_ns)
    return stamps
