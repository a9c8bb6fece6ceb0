"""The supervisor's standard output and error, when their reader is stuck, slow or gone."""

import contextlib
import fcntl
import json
import os
import re
import subprocess
import sys

import psutil
import pytest

from tests.supervisor.agents.scene import Probe, in_background
from tests.support.supervisor import BIN, Supervisor, wait_until

pytestmark = pytest.mark.heavy


class Pipe:
    def __init__(self):
        self.reader, self.writer = os.pipe()
        self.received = b""
        os.set_blocking(self.reader, False)

    def fill(self):
        os.write(self.writer, b"\n" * fcntl.fcntl(self.writer, fcntl.F_GETPIPE_SZ))

    def read(self):
        """Every whole line so far."""
        with contextlib.suppress(BlockingIOError):
            while data := os.read(self.reader, 2**20):
                self.received += data
        return self.received.rpartition(b"\n")[0].decode()


@pytest.fixture
def pipe():
    pipe = Pipe()
    yield pipe
    os.close(pipe.reader)
    os.close(pipe.writer)


@contextlib.contextmanager
def serving(folder, output, *flags, env=None):
    """A supervisor whose standard output and error are the descriptor `output`."""
    command = ["bash", "-c", f'exec "$@" >&{output} 2>&1', "-", str(BIN / "par-supervisor")]
    sup = Supervisor(folder, *flags, env=env, command=command, popen={"pass_fds": [output]})
    sup.http.timeout = 60
    with sup:
        yield sup


def dropped(sup):
    metrics = sup.http.get("/metrics").text
    return float(re.search(r"^par_log_lines_dropped_total (.+)", metrics, re.MULTILINE)[1])


def test_lines_are_dropped_and_counted_while_nobody_reads(tmp_path, pipe):
    with serving(tmp_path, pipe.writer, "--log-format", "json") as sup:
        agent = Probe(sup).deploy()
        agent.result("say", text="numerous\n", times=50_000)
        agent.result("say", text="the end\n")
        wait_until(lambda: "the end" in agent.logs)
        assert sup.http.get("/healthz").status_code == 200
        assert os.get_blocking(pipe.writer)
        assert dropped(sup) > 0

        wait_until(lambda: "Dropped " in pipe.read())
        lost = dropped(sup)  # Only now, as any line that was logged until then counts.
        assert f"Dropped {lost:,.0f} lines" in pipe.read()
        agent.result("say", text="read again\n")
        wait_until(lambda: "read again" in pipe.read())
        messages = [json.loads(line)["message"] for line in pipe.read().splitlines()]
        assert 50_000 - lost <= messages.count("numerous") < 50_000
        assert dropped(sup) == lost


@pytest.mark.parametrize("log_format", ["text", "json"])
def test_it_starts_serves_and_stops_though_the_pipe_is_always_full(tmp_path, pipe, log_format):
    pipe.fill()
    # A warning at the start, and spans on standard output.
    env = {"PAR_DISABLE_KERNEL_FEATURES": "landlock", "OTEL_TRACES_EXPORTER": "console"}
    with serving(tmp_path, pipe.writer, "--log-format", log_format, env=env) as sup:
        assert Probe(sup).deploy().call().status_code == 200
        assert sup.stop() == 0


@pytest.mark.parametrize("blocking", [True, False])
def test_the_last_lines_wait_at_exit_for_a_late_reader(tmp_path, pipe, blocking):
    pipe.fill()
    os.set_blocking(pipe.writer, blocking)
    with serving(tmp_path, pipe.writer) as sup:
        agent = Probe(sup).deploy()
        process = psutil.Process(sup.process.pid)
        stopped = in_background(sup.stop)
        wait_until(lambda: not process.children())
        wait_until(lambda: pipe.read() and stopped.done())
        assert stopped.result() == 0
    assert "PAR is ready" in pipe.read()
    assert f"{agent.name} 1 is running" in pipe.read()


def test_a_closed_pipe_costs_only_the_lines(tmp_path):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer), serving(tmp_path, writer) as sup:
        assert Probe(sup).deploy().call().status_code == 200
        wait_until(lambda: dropped(sup))
        assert sup.stop() == 0


def test_a_critical_line_outlasts_an_exit_with_no_clean_up():
    script = (
        "import logging, os; from par_supervisor.core.logs import configure_logging;"
        "configure_logging('text'); logging.getLogger('par').critical('last words'); os._exit(1)"
    )
    assert (
        b"last words" in subprocess.run([sys.executable, "-c", script], capture_output=True).stderr
    )
