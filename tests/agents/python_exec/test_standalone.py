"""python-exec under `par-worker serve`, with no supervisor."""

import contextlib
import os
import subprocess
import sys
from pathlib import Path

import httpx

from tests.agents.python_exec.harness import AGENT, is_gone
from tests.support.supervisor import PortBlock, clean_environment, wait_until


@contextlib.contextmanager
def standalone(folder, docker="/bin/false", **environment):
    """With a `docker` command of its own, which by default finds no engine."""
    (folder / "docker").symlink_to(docker)
    ports = PortBlock()
    port = ports.first
    command = [Path(sys.executable).with_name("par-worker"), "serve", AGENT, f"--port={port}"]
    command += [f"--grpc-port={port + 10000}", f"--workspace={folder / 'workspace'}"]
    environment |= {"PATH": f"{folder}:{os.environ['PATH']}", "TMPDIR": str(folder)}
    with (
        contextlib.closing(ports),
        subprocess.Popen(command, env=clean_environment() | environment) as worker,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=30) as http,
    ):

        def answers():
            with contextlib.suppress(httpx.TransportError):
                return http.get("/health").is_success

        try:
            wait_until(answers)
            yield worker, http
        finally:
            worker.terminate()


def test_standalone_falls_back_to_processes_which_end_with_the_worker(tmp_path):
    with standalone(tmp_path) as (worker, http):
        assert http.post("/exports/get_info").json()["isolation"]["executor"] == "subprocess"
        code = "import subprocess\nsubprocess.Popen(['sleep', '99'], start_new_session=True).pid"
        child = http.post("/exports/execute", json={"code": code}).json()["result"]
        assert not is_gone(child)
        worker.kill()
        wait_until(lambda: is_gone(child))


def test_best_effort_runs_code_and_reports_what_is_missing(tmp_path):
    weak = {"PAR_DISABLE_KERNEL_FEATURES": "landlock,seccomp", "PAR_ISOLATION": "best-effort"}
    with standalone(tmp_path, **weak) as (_, http):
        assert http.post("/exports/execute", json={"code": "1 + 1"}).json()["result"] == 2
        isolation = http.post("/exports/get_info").json()["isolation"]
        assert (isolation["mechanisms"], len(isolation["missing"])) == (["process", "rlimits"], 2)


def test_standalone_uses_docker_where_an_engine_answers(tmp_path):
    with standalone(tmp_path, docker="/bin/true") as (_, http):
        assert http.post("/exports/get_info").json()["isolation"]["executor"] == "docker"
