"""Finds the supervisor for `dev`, or starts one that lasts as long as the command."""

import contextlib
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import click

from par_supervisor.cli.client import Client
from par_supervisor.cli.output import harmless, say
from par_wire.errors import AgentError

# A WebSocket or a stream should not stay on the old code for long after a save.
_NEW_CODE_SOON = ("--upgrade-timeout", "1s")
_SERVE = (sys.executable, "-P", "-c", "from par_supervisor.cli import main; main()", "serve")
_POLL = 0.02

# Raises if the supervisor that `dev` started has ended.
Check = Callable[[], None]


@contextlib.contextmanager
def find_or_start_supervisor(
    url: str | None, data_dir: Path, flags: list[str]
) -> Iterator[tuple[Client, Check]]:
    if url or _answers(data_dir):
        client = Client(url, data_dir)
        client.json("GET", "/v1/activity")  # A wrong address or token is told at once.
        say(f"Using the supervisor at {client.url}.")
        yield client, lambda: None
        return
    from par_worker.sandbox.marks import die_with_parent

    with tempfile.TemporaryFile() as output:
        process = subprocess.Popen(
            [*_SERVE, *_NEW_CODE_SOON, "--data-dir", data_dir, *flags],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=output,
            # Ctrl+C reaches it once, from here. A second signal would cut off its calls.
            start_new_session=True,
            preexec_fn=partial(die_with_parent, os.getpid()),
        )

        def check() -> None:
            if process.poll() is not None:
                output.seek(0)
                last = output.read().decode(errors="replace")[-4000:].strip()
                raise click.ClickException(f"The supervisor has ended.\n{harmless(last)}")

        try:
            while not _answers(data_dir):
                check()
                time.sleep(_POLL)
            client = Client(None, data_dir)
            say(f"Started a supervisor at {client.url}. It stops with this command.")
            yield client, check
        finally:
            while process.poll() is None:
                process.terminate()
                with contextlib.suppress(KeyboardInterrupt):
                    process.wait()


def _answers(data_dir: Path) -> bool:
    try:
        Client(None, data_dir).json("GET", "/healthz")
    except (click.ClickException, AgentError, ValueError):
        return False
    return True
