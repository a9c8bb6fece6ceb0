"""Each limit through a real supervisor, with cgroups and without."""

import json
import resource
import signal
import time

import psutil
import pytest

from tests.supervisor.agents.load import Load
from tests.supervisor.agents.scene import WITHOUT_CGROUPS, assert_no_fault, wait_until_gone
from tests.support.supervisor import Supervisor, wait_until

MECHANISMS = {
    "cgroups": {"memory": "cgroup", "cpu": "cgroup", "processes": "cgroup"},
    "fallbacks": {"memory": "watchdog", "cpu": "throttle", "processes": "watchdog"},
}


@pytest.fixture(scope="module", params=list(MECHANISMS))
def path(request):
    return request.param


@pytest.fixture(scope="module")
def sup(path, tmp_path_factory):
    env = WITHOUT_CGROUPS if path == "fallbacks" else {}
    with Supervisor(tmp_path_factory.mktemp(path), env=env) as supervisor:
        findings = json.loads(supervisor.cli("doctor", "--json").stdout)["findings"]
        supervisor.doctor = {finding["topic"]: finding for finding in findings}
        if path == "cgroups" and not all(
            supervisor.doctor[name]["ok"] for name in MECHANISMS[path]
        ):
            pytest.skip("this machine lets PAR make no cgroups")
        yield supervisor
    assert_no_fault(supervisor)


@pytest.fixture
def unharmed(sup, neighbour):
    """Load on a neighbour, which must lose no call."""
    with Load(neighbour, neighbour) as load:
        yield load
        load.next_round()
    assert load.failures == []
    assert sup.http.get("/readyz").status_code == 200
    assert neighbour.status["restarts"] == 0


def test_status_and_doctor_name_the_mechanisms(sup, path, agent):
    resources = {"cpu": 0.5, "memory": "100MB", "processes": 50, "open_files": 99}
    limits = agent.deploy(resources=resources).status["limits"]
    mechanisms = {**MECHANISMS[path], "open_files": "rlimit", "file_size": "none"}
    assert {name: limit["enforced_by"] for name, limit in limits.items()} == mechanisms
    assert (limits["cpu"]["value"], limits["memory"]["value"]) == (0.5, 100 * 2**20)
    for name, mechanism in MECHANISMS[path].items():
        assert mechanism in sup.doctor[name]["detail"]


def test_rlimits_bind(agent):
    agent.deploy(resources={"open_files": 100, "file_size": "1MB"})
    assert agent.result("open_files", count=20) is None
    assert agent.result("open_files", count=100) == "EMFILE"
    assert agent.result("fill", files=1, megabytes=1) is None
    assert agent.result("fill", files=1, megabytes=2) == "EFBIG"
    assert agent.result("rlimit", name="CORE") == [0, 0]
    assert resource.RLIM_INFINITY not in agent.result("rlimit", name="DATA")


def test_numpy_and_32_threads_work_under_512mb(agent):
    assert agent.deploy(resources={"memory": "512MB"}).result("multiply", threads=32) == [200] * 32


@pytest.mark.heavy
def test_a_memory_hog_is_killed_and_status_says_why(agent, unharmed):
    agent.deploy(resources={"memory": "100MB"})
    assert agent.call("hog", megabytes=400).status_code == 502
    cause = "killed for using more than its memory limit of 100MB"
    assert cause in agent.wait_for_restarts(1)["last_error"]
    assert cause in agent.logs
    agent.configure({"resources.memory": "350MB"})
    # Each of these fits, and together they don't. The larger is always larger than the worker.
    assert agent.result("hog_in_children", children=2, megabytes=230) == -signal.SIGKILL
    assert agent.status["restarts"] == 0


@pytest.mark.heavy
def test_a_cpu_spinner_is_held_back_over_its_whole_tree(agent, unharmed):
    [pid] = agent.deploy(resources={"cpu": 0.05}).pids
    agent.result("spin")
    spinners, began = psutil.Process(pid).children(), time.monotonic()
    wait_until(lambda: unharmed.next_round() and time.monotonic() > began + 5, 120)
    # No speed is asked for, so a busy machine can't fail this: see benchmarks/cpu_share.py.
    used = sum(sum(spinner.cpu_times()[:2]) for spinner in spinners)
    assert 0 < used < 0.3 * (time.monotonic() - began)
    assert agent.result()["pid"] == pid
    agent.act("stop")
    wait_until_gone(*(spinner.pid for spinner in spinners))


@pytest.mark.heavy
def test_a_bounded_fork_storm_is_stopped(path, agent, unharmed):
    [pid] = agent.deploy(resources={"processes": 40}).pids
    reply = agent.call("storm", processes=150)
    if path == "cgroups":
        assert 0 < reply.json() < 40
        assert agent.result()["pid"] == pid
    else:
        assert reply.status_code == 502
        assert "limit of 40 processes" in agent.wait_for_restarts(1)["last_error"]

    def in_workspace():
        listing = psutil.process_iter(["cwd"])
        return [each.pid for each in listing if each.info["cwd"] == str(agent.workspace)]

    wait_until(lambda: in_workspace() == agent.pids)


@pytest.mark.heavy
def test_a_log_flood_is_cut_down(sup, agent, unharmed):
    supervisor = psutil.Process(sup.process.pid)
    [pid] = agent.deploy().pids
    memory = supervisor.memory_info().rss
    agent.result("flood")
    [flooder] = psutil.Process(pid).children()
    wait_until(lambda: unharmed.next_round() and flooder.io_counters().write_chars > 2**28, 120)
    assert agent.result()["pid"] == pid
    assert "the worker prints too fast" in agent.logs
    assert supervisor.memory_info().rss < memory + 2**26
    agent.act("stop")
    files = (sup.data_dir / "logs").glob(f"{agent.name}.*")
    assert sum(file.stat().st_size for file in files) <= 10 * 2**20
