"""What `dev` does on each save: deploys the folder, says how it went, and shows the log."""

import contextlib
import http.client
import io
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from apkg_tools.errors import PackageError
from apkg_tools.reader import read_manifest
from par_supervisor.cli.client import Client, segment
from par_supervisor.cli.logs import parse_line, read_log
from par_supervisor.cli.output import harmless, say
from par_supervisor.cli.upload import pack, upload, with_own_paths
from par_supervisor.core.errors import summary_of
from par_wire.errors import AgentError

# Notes in the agent's log about what this command reports itself.
_TOLD_ALREADY = ("Started ", "Version ")
_FAILURES = (AgentError, PackageError, click.ClickException, OSError, http.client.HTTPException)


class DevSession:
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
            self._report_failure(error)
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
        name = read_manifest(self._folder).manifest.name
        if self._name not in (None, name):
            say(f"{self._name} is still deployed. To end it: par-supervisor remove {self._name}")
        self._name = name
        package = io.BytesIO()
        pack(self._folder, package, lambda warning: self._once(f"Warning: {warning}"))
        self._follow(name, 0)

        def progress(step: str) -> None:
            if not self._is_following(name):
                say(step)

        return upload(self._client, package, progress)

    def _report_failure(self, error: Exception) -> None:
        name, message = self._name or "", str(error)
        if isinstance(error, AgentError) and self._is_following(name):
            message = summary_of(error)  # The traceback comes with the log.
        _show(with_own_paths(message, self._folder), "red")
        advice = "Save to try again."
        with contextlib.suppress(*_FAILURES):
            if name and self._client.json("GET", f"/v1/agents/{segment(name)}")["workers"]:
                advice = f"The last good version of {name} is still serving. {advice}"
        _show(advice, "yellow")

    def _once(self, line: str) -> None:
        if line not in self._told:
            self._told.add(line)
            say(line)

    def _is_following(self, name: str) -> bool:
        return name in self._followers and self._followers[name].is_alive()

    def _follow(self, name: str, earlier_lines: int) -> None:
        if self._is_following(name):
            return
        with contextlib.suppress(AgentError):  # It is not deployed yet.
            log = read_log(self._client, name, earlier_lines, follow=True)
            self._followers[name] = threading.Thread(target=self._print, args=[log], daemon=True)
            self._followers[name].start()

    def _print(self, log: Iterator[str]) -> None:
        with contextlib.suppress(OSError, http.client.HTTPException):
            for _, source, text in map(parse_line, log):
                if source != "par" or not text.startswith(_TOLD_ALREADY):
                    say(f"  | {with_own_paths(text, self._folder)}")


def _show(text: str, colour: str) -> None:
    click.secho(harmless(text), fg=colour)
