"""`par-supervisor dev`: redeploys a folder on each save, and shows the agent's output."""

import codecs
import contextlib
import http.client
import io
import os
import re
import signal
import threading
import time
from functools import partial
from pathlib import Path
from typing import Any

import click

from apkg_tools.errors import PackageError
from apkg_tools.layout import MANIFEST_FILE
from par_supervisor.cli.client import Client, data_dir_option, segment, stream_items, url_option
from par_supervisor.cli.dev_supervisor import Check, some_supervisor
from par_supervisor.cli.output import harmless, say
from par_worker.errors import AgentError

# An editor's save is several events, so the folder must be quiet for this long first.
_QUIET_MS = 15
_LONGEST_BURST_MS = 500
_CHECK_MS = 200
_DEPLOY_HEADERS = {"accept": "text/event-stream", "content-type": "application/octet-stream"}
# Notes in the agent's log about what this command reports itself.
_TOLD_ALREADY = ("Started ", "Version ")
_STORED_CODE = re.compile(r'(?<=File ")[^"\n]*/packages/[0-9a-f]{64}/code/')
_FAILURES = (AgentError, PackageError, click.ClickException, OSError, http.client.HTTPException)


@click.command()
@click.argument(
    "folder",
    metavar="DIR",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    default=".",
)
@url_option
@data_dir_option
@click.option("--port", type=click.IntRange(1, 65535), help="For a supervisor that this starts.")
def dev(folder: Path, url: str | None, data_dir: Path, port: int | None) -> None:
    """Redeploy a folder on each save, and show the agent's output, until Ctrl+C.

    A version that doesn't start leaves the last good one serving. If no supervisor is running,
    this starts one, which takes the PAR_* variables of `serve`.
    """
    if not (folder / MANIFEST_FILE).is_file():
        raise click.ClickException(f"{folder} has no {MANIFEST_FILE}. Make one with: apkg init DIR")
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if number != signal.SIGHUP or signal.getsignal(number) is not signal.SIG_IGN:  # nohup
            signal.signal(number, signal.default_int_handler)
    flags = ["--port", str(port)] if port else []
    if "PAR_BUNDLED" not in os.environ and not _calls_others(folder):
        flags += ["--bundled", "none"]
    try:
        with some_supervisor(url, data_dir, flags) as (client, check):
            _watch(folder, _Session(client, folder), check)
    except AgentError as error:
        raise click.ClickException(harmless(str(error))) from None
    except KeyboardInterrupt:
        return


def _calls_others(folder: Path) -> bool:
    from apkg_tools.reader import read_manifest

    try:
        return bool(read_manifest(folder).manifest.calls)
    except PackageError:
        return False


def _watch(folder: Path, session: "_Session", check: Check) -> None:
    from watchfiles import watch

    deployed = None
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
        if (changes or deployed is None) and (stamps := _stamps(folder)) != deployed:
            deployed = stamps
            session.deploy()


def _stamps(folder: Path) -> object:
    """Changes when a file that would be packed does, and for no other file."""
    from apkg_tools.ignore import source_files

    try:
        files = {path: (folder / path).lstat() for path in source_files(folder)}
    except (PackageError, OSError):
        return object()
    return {path: (s.st_ino, s.st_size, s.st_ctime_ns) for path, s in files.items()}


class _Session:
    def __init__(self, client: Client, folder: Path) -> None:
        self._client = client
        self._folder = folder
        self._name: str | None = None
        self._followers: dict[str, threading.Thread] = {}
        self._told: set[str] = set()

    def deploy(self) -> None:
        started = time.monotonic()
        try:
            status = self._deploy()
        except _FAILURES as error:
            self._report_failure(str(error))
            return
        seconds = time.monotonic() - started
        self._follow(status["name"], 200)
        _show(f"{status['name']} {status['version']} is running ({seconds:.2f} s).", "green")
        for warning in status["warnings"]:
            self._once(f"Warning: {warning}")
        base = f"{self._client.url}/agents/{status['name']}"
        for export in status["exports"]:
            self._once(f"  POST {base}/exports/{export}")
        self._once(f"  Its API: {base}/docs")

    def _deploy(self) -> dict[str, Any]:
        from apkg_tools.build import write_package
        from apkg_tools.reader import read_manifest

        name = read_manifest(self._folder).manifest.name
        if self._name not in (None, name):
            say(f"{self._name} is still deployed. To end it: par-supervisor remove {self._name}")
        self._name = name
        package = io.BytesIO()
        write_package(self._folder, package, warn=self._warn_of_packing)
        self._follow(name, 0)
        reply = self._client.open("POST", "/v1/agents", package.getvalue(), _DEPLOY_HEADERS)
        status: dict[str, Any] = {}
        with reply:
            for item in stream_items(reply):
                if "progress" in item and not self._is_following(name):
                    say(item["progress"])
                status = item.get("status", status)
        return status

    def _report_failure(self, message: str) -> None:
        name = self._name or ""
        if self._is_following(name):  # The traceback comes with the log.
            message = message.partition(" Its last output:")[0]
        _show(_with_own_paths(message, self._folder), "red")
        outlook = "Save to try again."
        with contextlib.suppress(*_FAILURES):
            if name and self._client.json("GET", f"/v1/agents/{segment(name)}")["workers"]:
                outlook = f"The last good version of {name} is still serving. {outlook}"
        _show(outlook, "yellow")

    def _warn_of_packing(self, warning: str) -> None:
        if not warning.startswith(MANIFEST_FILE):  # Those come back with the status.
            self._once(f"Warning: {warning}")

    def _once(self, line: str) -> None:
        if line not in self._told:
            self._told.add(line)
            say(line)

    def _is_following(self, name: str) -> bool:
        return name in self._followers and self._followers[name].is_alive()

    def _follow(self, name: str, earlier_lines: int) -> None:
        if self._is_following(name):
            return
        path = f"/v1/agents/{segment(name)}/logs?lines={earlier_lines}&follow=true"
        with contextlib.suppress(AgentError):  # It is not deployed yet.
            show = partial(_print_log, self._client.open("GET", path), self._folder)
            self._followers[name] = threading.Thread(target=show, daemon=True)
            self._followers[name].start()


def _print_log(log: http.client.HTTPResponse, folder: Path) -> None:
    with log, contextlib.suppress(OSError, http.client.HTTPException):
        for line in codecs.iterdecode(log, "utf-8", "replace"):
            source, _, text = line.removesuffix("\n").partition(" [")[2].partition("] ")
            if source != "par" or not text.startswith(_TOLD_ALREADY):
                say(f"  | {_with_own_paths(text, folder)}")


def _with_own_paths(text: str, folder: Path) -> str:
    """A traceback names the files being edited, not the supervisor's copy of them."""
    return _STORED_CODE.sub(lambda _: f"{folder}/", text)


def _show(text: str, colour: str) -> None:
    click.secho(harmless(text), fg=colour)
