"""The machine's shortage is not an agent's crash, and ends when its cause does."""

import contextlib
import errno
import os
import re
import resource
import signal
import socket
import sys
from pathlib import Path

import psutil
import pytest

from par_supervisor.core.errors import StartFailed
from par_supervisor.core.shortage import shortage_behind
from tests.supervisor.agents.scene import Probe, assert_no_fault, in_background, template_of
from tests.support.supervisor import Supervisor, invocation, wait_until

FLAGS = "--max-restarts 1 --max-backoff 0.2"
linux = pytest.mark.skipif(sys.platform != "linux", reason="prlimit")


@contextlib.contextmanager
def file_limit(pid, count):
    usual = resource.prlimit(pid, resource.RLIMIT_NOFILE)
    resource.prlimit(pid, resource.RLIMIT_NOFILE, (count, usual[1]))
    try:
        yield
    finally:
        resource.prlimit(pid, resource.RLIMIT_NOFILE, usual)


def spare_descriptor(pid):
    """The one that libuv keeps for refusing connections. Those below it are held from the start."""
    descriptors = Path(f"/proc/{pid}/fd").iterdir()
    return max(int(fd.name) for fd in descriptors if os.path.realpath(fd) in (os.devnull, "/"))


@contextlib.contextmanager
def idle_connections(port, count):
    own_hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    with file_limit(os.getpid(), own_hard_limit), contextlib.ExitStack() as stack:
        for _ in range(count):
            stack.enter_context(socket.create_connection(("127.0.0.1", port)))
        yield


@pytest.mark.parametrize("name", ["EMFILE", "ENFILE", "ENOMEM", "EAGAIN", "ENOSPC", "EACCES"])
def test_a_shortage_is_found_behind_the_error_that_reports_it(name):
    error = StartFailed("It did not start.")
    error.__context__ = OSError(getattr(errno, name), name)
    assert (shortage_behind(error) is None) == (name == "EACCES")


@linux
@pytest.mark.heavy
@pytest.mark.parametrize("offset", [0, 10000], ids=["http", "grpc"])
def test_idle_connections_leave_descriptors_for_an_agent_to_wake(tmp_path, offset):
    limited = {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))}
    with Supervisor(tmp_path, *FLAGS.split(), "--wait-timeout", "10s", popen=limited) as sup:
        agent = Probe(sup).deploy(idle_timeout="1s")
        agent.wait_for("idle")
        with idle_connections(sup.port + offset, 2000):
            called = sup.cli("call", agent.name, "who")
            assert called.returncode == 0, called.stderr
            assert psutil.Process(sup.process.pid).num_fds() < 1000
        assert len(sup.output().splitlines()) < 30, sup.output()


@linux
@pytest.mark.heavy
@pytest.mark.parametrize("cause", ["wake", "crash"])
def test_everything_recovers_from_a_lack_of_descriptors(sup, agent, cause):
    agent.deploy(idle_timeout="1s" if cause == "wake" else "1h")
    if cause == "wake":
        agent.wait_for("idle")
        wait_until(lambda: not agent.status["draining"])
    logged, template = len(sup.output()), template_of(sup.process)
    victims = [template, *agent.pids]
    with file_limit(sup.process.pid, spare_descriptor(sup.process.pid) + 1):
        for pid in victims:
            os.kill(pid, signal.SIGKILL)
        for port in (sup.port, sup.port + 10000):
            socket.create_connection(("127.0.0.1", port)).close()
        waiting = in_background(agent.call) if cause == "wake" else None
        wait_until(lambda: "open files" in sup.output()[logged:], message=sup.output)
        # Long enough for many more attempts than the agent has restarts.
        assert psutil.Process(sup.process.pid).cpu_percent(2) < 50
    assert waiting is None or waiting.result(60).status_code == 200
    assert agent.call().status_code == 200
    assert 1 < agent.status["restarts"] < 100
    with sup.grpc() as stub:
        stub.Invoke(invocation(agent.name, "who"), timeout=30)
    assert sup.cli("status").returncode == 0
    wait_until(lambda: template_of(sup.process) and not agent.status["draining"])
    # Each cause is logged once. There can be two, as the template dies and the limit changes.
    causes = re.findall("WARNING (.*) PAR keeps trying", sup.output()[logged:])
    assert 1 <= len(causes) == len(set(causes)) <= 2, causes
    assert len(sup.output()[logged:].splitlines()) < 15, sup.output()[logged:]


@pytest.mark.heavy
def test_an_agent_waits_for_a_free_port(tmp_path):
    last = 65535 - 10000  # Any connection may hold these HTTP ports, but not their gRPC twins.
    with Supervisor(tmp_path, *FLAGS.split(), "--worker-port-base", last - 4) as sup:
        agent = Probe(sup).deploy(idle_timeout="1s")
        agent.wait_for("idle")
        wait_until(lambda: not agent.status["draining"])
        with contextlib.ExitStack() as taken:
            for port in range(last - 4, last + 1):
                taken.enter_context(socket.create_server(("127.0.0.1", port + 10000)))
            waiting = in_background(agent.call)
            wait_until(lambda: "No port is free" in (agent.status["last_error"] or ""))
            wait_until(lambda: agent.status["restarts"] > 3, message=lambda: agent.status)
        assert waiting.result(60).status_code == 200
    assert_no_fault(sup)
