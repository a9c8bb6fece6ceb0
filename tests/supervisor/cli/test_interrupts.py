"""Ctrl+C ends every command quietly, with status 130."""

import signal
import socket
import subprocess
import sys
import tomllib

import pytest

from tests.support.supervisor import EXAMPLES, REPO, clean_environment

SCRIPTS = tomllib.loads((REPO / "pyproject.toml").read_text())["project"]["scripts"]
# Python 3.11 wraps an exception from __set_name__, and every Python ignores one from __del__.
INTERRUPTS = {
    "plain": "interrupt()",
    "wrapped": "type('A', (), {'a': type('B', (), {'__set_name__': interrupt})()})",
    "ignored": "type('A', (), {'__del__': interrupt})()",
}


def command(program, *arguments, prelude=""):
    """What the installed script does, after the prelude."""
    module, function = SCRIPTS[program].split(":")
    script = f"""
import signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)
{prelude}
from {module} import {function}
sys.exit({function}())
"""
    return [sys.executable, "-c", script, *map(str, arguments)]


@pytest.mark.parametrize(
    ("arguments", "module", "how"),
    [
        *(([program, "--help"], "click", "plain") for program in SCRIPTS),
        (["par-worker", "--help"], "typing", "plain"),
        (["par-supervisor", "--help"], "par_supervisor.cli.status", "plain"),
        *((["par-supervisor", "status"], "par_supervisor.cli.status", how) for how in INTERRUPTS),
        (["par-supervisor", "serve"], "uvloop", "plain"),
        (["par-worker", "workflow"], "par_worker._workflow", "plain"),
        (["apkg", "validate", EXAMPLES / "inbox-summary"], "jinja2", "plain"),
    ],
)
def test_during_an_import(tmp_path, arguments, module, how):
    prelude = f"""
def interrupt(*_):
    signal.raise_signal(signal.SIGINT)
class Finder:
    def find_spec(name, *_):
        if name == {module!r}:
            {INTERRUPTS[how]}
sys.meta_path.insert(0, Finder)
"""
    env = clean_environment() | {"PAR_DATA_DIR": str(tmp_path)}
    ended = subprocess.run(
        command(*arguments, prelude=prelude), env=env, capture_output=True, text=True, timeout=60
    )
    said = [line for line in ended.stderr.splitlines() if line and "confined" not in line]
    assert (ended.returncode, said) == (130, [])


@pytest.fixture
def silent():
    """Stands where a supervisor would, and never answers."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(60)
        yield server


def client_of(server):
    url = f"http://127.0.0.1:{server.getsockname()[1]}"
    return clean_environment() | {"PAR_URL": url, "PAR_TOKEN": "a-token"}


@pytest.mark.parametrize("arguments", [["status"], ["logs", "a"], ["call", "a", "b"]])
def test_while_it_waits_for_the_supervisor(silent, arguments):
    waiting = command("par-supervisor", *arguments)
    process = subprocess.Popen(waiting, env=client_of(silent), stderr=subprocess.PIPE)
    with process, silent.accept()[0]:
        process.send_signal(signal.SIGINT)
        assert (process.stderr.read().strip(), process.wait()) == (b"", 130)


def test_at_a_prompt(silent):
    prelude = """
import getpass
getpass.getpass = lambda *_: signal.raise_signal(signal.SIGINT)
sys.stdin.isatty = lambda: True
"""
    asking = command("par-supervisor", "secret", "set", "a", "KEY", prelude=prelude)
    ended = subprocess.run(
        asking, env=client_of(silent), input=b"", capture_output=True, timeout=60
    )
    assert (ended.returncode, ended.stderr.strip()) == (130, b"")
