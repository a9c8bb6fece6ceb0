"""Other languages' resolvers, clients and servers, unchanged, when the broker decides."""

import subprocess
import sys
import time

from tests.worker.sandbox.network.world import PRIVATE, under


def _output(*command):
    return subprocess.run(command, capture_output=True, text=True, timeout=120).stdout


def _check_client(scene, *command):
    assert (output := _output(*command, "api.test")) == "203.0.113.1 443", output
    assert (output := _output(*command, "other.test")) == "no such name", output
    assert (output := _output(*command, "loop.wiki.test")) == "refused", output
    assert "unlisted other.test" in scene.seen() and "question other.test" not in scene.seen()


def _check_server(scene, *command):
    server = subprocess.Popen(command, cwd=scene.programs, stderr=subprocess.DEVNULL)
    url = f"http://localhost:{PRIVATE}/"
    while not (output := _output("curl", "--silent", "--noproxy", "*", url)):
        assert server.poll() is None
        time.sleep(0.05)
    assert output == "127.0.0.1"


@under("listed")
def musl(scene):
    _check_client(scene, f"{scene.programs}/musl")


@under("listed")
def go(scene):
    _check_client(scene, f"{scene.programs}/go")


@under("listed")
def c_ares(scene):
    _check_client(scene, f"{scene.programs}/node", f"{scene.programs}/reach.js")


@under("listed")
def curl(scene):
    command = ("curl", "--silent", "--noproxy", "*", "--http0.9", "--write-out", " %{exitcode}")
    assert _output(*command, "http://api.test/").startswith("203.0.113.1 80")
    assert _output(*command, "http://other.test/") == " 6"
    assert _output(*command, "http://203.0.113.5/") == " 7"


@under("offline", "open")
def serve_with_go(scene):
    _check_server(scene, "./go")


@under("offline", "open")
def serve_with_node(scene):
    _check_server(scene, "./node", "reach.js")


@under("offline")
def serve_with_uvicorn(scene):
    options = ("--host", "0.0.0.0", "--port", str(PRIVATE), "--lifespan", "off", "--no-access-log")
    _check_server(scene, sys.executable, "-m", "uvicorn", *options, "apps:asgi")


@under("offline")
def serve_with_gunicorn(scene):
    options = ("--bind", f"0.0.0.0:{PRIVATE}", "--workers", "2")
    _check_server(scene, sys.executable, "-m", "gunicorn", *options, "apps:wsgi")
