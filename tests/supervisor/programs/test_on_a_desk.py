"""A command under `par-worker serve` and `par-supervisor dev`."""

import contextlib
import signal
import socket
import subprocess

import httpx
import psutil
import pytest

from par_worker import testing
from tests.supervisor.cli.test_dev import Dev
from tests.supervisor.programs.node import node_agent
from tests.support.supervisor import BIN, PortBlock, clean_environment


def serve(folder, port):
    command = [BIN / "par-worker", "serve", folder, "--port", str(port)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return subprocess.Popen(command, env=clean_environment(), **pipes)


@pytest.mark.heavy
def test_serve_runs_the_program_until_it_is_interrupted(tmp_path):
    folder = node_agent(tmp_path, "alone", command="node server.js; true")
    with contextlib.closing(PortBlock()) as ports, serve(folder, ports.first) as worker:
        try:
            assert any("serves" in line for line in worker.stdout)
            with httpx.Client(base_url=f"http://127.0.0.1:{ports.first}", trust_env=False) as http:
                assert http.post("/exports/echo", json=[1], timeout=30).json() == [1]
                assert http.post("/SECRET", timeout=30).status_code == 403
                program = psutil.Process(http.get("/about", timeout=30).json()["pid"])
        finally:
            worker.send_signal(signal.SIGINT)
        assert worker.wait(60) == 0
    assert (folder / ".par-workspace" / f"stopped-{program.pid}").exists()


def test_serve_refuses_a_fixed_port_that_is_taken(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as other:
        port = other.getsockname()[1]
        with serve(node_agent(tmp_path, "alone", port=port), 11000) as worker:
            assert f"own port, {port}, is taken" in worker.communicate(timeout=60)[0]
    assert worker.returncode == 1


def test_the_in_process_test_helper_says_that_it_runs_no_program(tmp_path):
    with pytest.raises(ValueError, match="par-worker serve"):
        testing.TestAgent(node_agent(tmp_path, "alone"))


@pytest.mark.heavy
def test_dev_deploys_each_save(sup, tmp_path):
    server = node_agent(tmp_path, "edited") / "server.js"
    source = server.read_text()
    with contextlib.closing(Dev(server.parent, sup.env)) as dev:
        dev.wait_for("| Listening")
        server.write_text(f"{source}\n}}")
        dev.wait_for("The last good version of edited is still serving")
        dev.wait_for("SyntaxError")
        assert sup.result("edited", "echo") == {}
        server.write_text(source.replace("Listening", "Mended"))
        dev.wait_for("| Mended")
