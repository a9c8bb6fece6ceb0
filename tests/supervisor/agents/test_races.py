"""One thing happening in the middle of another."""

import os
import random
import signal
import time

import psutil
import pytest

from tests.supervisor.agents.scene import (
    BROKEN,
    GATED,
    Held,
    in_background,
    is_alive,
    template_of,
    wait_until_gone,
)
from tests.support.supervisor import package_bytes, wait_until

FLAGS = "--max-restarts 1000 --max-backoff 10ms"


def test_a_stop_during_a_restart_leaves_no_worker_and_answers_waiting_calls(agent):
    agent.deploy("1", GATED)
    with agent.gate() as arrival:
        agent.kill()
        starting = arrival()
        waiting = in_background(agent.call)
        assert agent.act("stop")["state"] == "stopped"
        assert not is_alive(starting)
        assert waiting.result(60).status_code == 503
    assert agent.status["state"] == "stopped"


def test_a_removal_during_a_restart_leaves_no_file(sup, agent):
    agent.deploy("1", f"print('unfinished', end='', flush=True)\n{GATED}")
    with agent.gate() as arrival:
        agent.kill()
        starting = arrival()
        assert agent.remove().status_code == 200
    wait_until(lambda: not psutil.pid_exists(starting))
    assert sup.http.get(f"/v1/agents/{agent.name}").status_code == 404
    assert not list(sup.data_dir.glob(f"*/{agent.name}*"))


def test_a_stop_during_a_fork_spares_the_template(sup, agent):
    agent.deploy()
    template = template_of(sup.process)
    os.kill(template, signal.SIGSTOP)
    try:
        agent.kill()
        agent.act("stop")
    finally:
        os.kill(template, signal.SIGCONT)
    [pid] = [worker["pid"] for worker in agent.act("start")["workers"]]
    assert agent.result()["pid"] == pid
    assert template_of(sup.process) == template


def test_the_old_version_is_restarted_if_it_crashes_during_an_upgrade(agent):
    agent.deploy("1")
    with agent.gate() as arrival:
        upgrade = in_background(agent.deploy, "2", GATED)
        arrival()
        agent.kill()
        restarted = agent.result()
        assert restarted["version"] == "1"
    upgrade.result(60)
    assert agent.result()["version"] == "2"
    wait_until_gone(restarted["pid"])


def test_an_upgrade_takes_the_calls_that_wait_for_a_restart(agent):
    agent.deploy("1", GATED)
    with agent.gate() as arrival:
        agent.kill()
        starting = arrival()
        waiting = in_background(agent.result)
        agent.deploy("2")
        assert waiting.result(60)["version"] == "2"
        wait_until_gone(starting)


def test_a_new_version_killed_as_it_starts_takes_its_other_replicas_along(agent):
    agent.deploy("1")
    all_but_the_first = (
        f"import os\nif os.path.exists('first'):\n  exec({GATED!r})\nopen('first', 'w')"
    )
    with agent.gate() as arrival:
        upgrade = in_background(agent.try_deploy, "2", all_but_the_first, replicas=3)
        second, third = arrival(), arrival()
        os.kill(second, signal.SIGKILL)
        assert "SIGKILL" in upgrade.result(60).json()["error"]["message"]
        assert not is_alive(third)
    assert agent.result()["version"] == "1"


def test_a_deploy_finishes_when_its_client_leaves(sup, agent):
    package = package_bytes(agent.write("1", GATED))
    streamed = {"accept": "text/event-stream"}
    with agent.gate() as arrival:
        with sup.http.stream("POST", "/v1/agents", content=package, headers=streamed):
            arrival()
        assert agent.status["state"] == "starting"
    assert agent.result()["version"] == "1"


def test_deploys_at_once_take_turns(agent):
    for deploy in [in_background(agent.deploy, version) for version in "1234"]:
        deploy.result(60)
    status = agent.status
    assert agent.result()["version"] == status["version"] != status["previous_version"]
    wait_until(lambda: not agent.status["draining"])


def test_a_call_keeps_its_affinity_when_replicas_change_while_it_waits(agent):
    keys = list("abcdefghijkl")
    agent.deploy("1", GATED, replicas=2, affinity="key")
    with agent.gate() as arrival:
        for pid in agent.pids:
            agent.kill(pid)
            arrival()
        waiting = [in_background(agent.result, key=key) for key in keys]
        agent.deploy("2", replicas=3, affinity="key")
    assert [reply.result(60) for reply in waiting] == [agent.result(key=key) for key in keys]


def test_no_call_is_lost_to_an_agent_that_is_just_going_idle(agent, neighbour):
    agent.deploy(idle_timeout="20ms")
    pauses, pids = random.Random(1), set()
    while len(pids) < 12:
        time.sleep(pauses.uniform(0.01, 0.04))
        pids.add(agent.result()["pid"])
        time.sleep(pauses.uniform(0.01, 0.04))
        assert neighbour.result("relay", agent=agent.name)["status"] == 200
    assert agent.status["restarts"] == 0


@pytest.mark.heavy
def test_many_restarts_leak_nothing(sup, agent, neighbour):
    supervisor, caller = psutil.Process(sup.process.pid), psutil.Process(neighbour.pids[0])

    def on_database():
        return sum(file.path.endswith("par.db") for file in supervisor.open_files())

    def holdings():
        # Clients' connections come and go.
        clients = len(supervisor.net_connections("tcp"))
        return {
            "descriptors": supervisor.num_fds() - clients - on_database(),
            "caller's descriptors": caller.num_fds(),
            "children": len(supervisor.children()),
            "temporary folders": len(os.listdir(sup.data_dir / "tmp")),
            "sockets": len(list((sup.data_dir / "run").resolve().rglob("*"))),
        }

    def churn():
        agent.act("start")
        for disturb in (agent.kill, lambda: agent.act("restart")):
            assert neighbour.result("relay", agent=agent.name)["status"] == 200
            Held(agent).release()
            disturb()
        assert agent.try_deploy("2", BROKEN).status_code == 422
        agent.act("stop")

    port = agent.deploy().status["workers"][0]["http_port"]
    churn()
    # A reading is one too low if a client's connection closes halfway through it.
    before = wait_until(lambda: (first := holdings()) == holdings() == holdings() and first)
    for _ in range(6):
        churn()
    wait_until(
        lambda: all(count <= before[what] for what, count in holdings().items()),
        message=lambda: (before, holdings()),
    )
    # The reader's, the writer's, and one that SQLite keeps for reuse after a check of the store.
    assert on_database() <= 3
    assert agent.act("start")["workers"][0]["http_port"] <= port
