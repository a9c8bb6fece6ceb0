import os
import signal

import pytest

from tests.supervisor.agents.scene import (
    BROKEN,
    GATED,
    Held,
    Probe,
    in_background,
    is_alive,
    template_of,
    wait_until_gone,
)
from tests.support.supervisor import Supervisor, wait_until

FLAGS = "--max-restarts 4 --hang-grace 1s --start-timeout 10m"


@pytest.mark.parametrize(
    ("export", "input", "cause", "output"),
    [
        ("die", {"code": 7}, "exited with code 7", "my last words"),
        ("segfault", {}, "was killed by SIGSEGV", "Segmentation fault"),
    ],
)
def test_a_crash_is_restarted_and_explained(agent, export, input, cause, output):
    before = agent.deploy().result()["pid"]
    reply = agent.call(export, **input)
    assert (reply.status_code, reply.json()["error"]["code"]) == (502, "worker_died")
    assert agent.result()["pid"] != before
    status = agent.status
    assert (status["state"], status["restarts"]) == ("running", 1)
    assert cause in status["last_error"]
    assert "Its last output" in status["last_error"]
    assert cause in agent.logs
    assert output in agent.logs


def test_an_import_error_fails_the_deploy_at_once_with_its_traceback(agent):
    reply = agent.try_deploy("1", BROKEN)  # Long before --start-timeout.
    assert reply.status_code == 422
    status = agent.status
    assert status["state"] == "failed"
    for text in (reply.json()["error"]["message"], status["last_error"], agent.logs):
        assert 'at_import.py", line 1' in text
        assert "No module named 'no_such_library'" in text
    assert agent.call().status_code == 503


def test_an_agent_that_spends_its_budget_fails_alone_and_can_be_started_again(agent, neighbour):
    agent.deploy("1", GATED)
    untouched = neighbour.pids
    (agent.workspace / "poison").touch()
    agent.kill()
    reply = agent.call()  # Waits through every attempt.
    assert reply.status_code == 503
    assert f"{agent.name} has failed" in reply.text
    status = agent.status
    assert (status["state"], status["restarts"], status["workers"]) == ("failed", 4, [])
    assert status["last_error"].startswith("Gave up after 4 restarts")
    assert "poisoned" in status["last_error"]
    assert [neighbour.result()["pid"]] == untouched
    assert neighbour.result("relay", agent=agent.name)["status"] == 503

    (agent.workspace / "poison").unlink()
    assert agent.act("start")["last_error"] is None
    assert agent.call().status_code == 200


def test_each_replica_has_its_own_budget(agent):
    for pid in agent.deploy(replicas=5).pids:
        os.kill(pid, signal.SIGKILL)
    agent.wait_for_restarts(5)
    wait_until(lambda: len(agent.pids) == 5)


def test_a_call_waits_for_the_restart(agent):
    agent.deploy("1", GATED)
    with agent.gate() as arrival:
        agent.kill()
        successor = arrival()
        reply = in_background(agent.result)
        assert agent.status["state"] == "starting"
    assert reply.result(60)["pid"] == successor


def test_the_whole_tree_goes_with_a_killed_worker(agent):
    tree = agent.deploy().result("spawn")
    assert all(map(is_alive, tree))
    agent.kill()
    wait_until(lambda: not any(os.path.exists(f"/proc/{pid}") for pid in tree))  # Nor zombies.


@pytest.mark.parametrize("draining", [False, True])
def test_a_forked_child_cannot_keep_a_dead_workers_calls_waiting(agent, draining):
    held = Held(agent.deploy())
    child = agent.result("fork")
    if draining:
        agent.act("restart")
    os.kill(held.pid, signal.SIGKILL)
    wait_until_gone(child)
    assert held.reply.result(30).status_code == 502


@pytest.mark.parametrize("export", ["block_loop", "block_thread"])
def test_a_hung_worker_is_asked_for_its_stack_and_replaced(agent, export):
    [hung] = agent.deploy(timeout="1s").pids
    assert agent.call(export, seconds=999).status_code == 504
    status = agent.wait_for_restarts(1)
    assert "hung" in status["last_error"]
    assert f"in {export}" in agent.logs
    wait_until_gone(hung)


@pytest.mark.heavy
def test_a_handler_may_block_for_as_long_as_its_timeout_allows(agent):
    """Past a ping and --hang-grace, which stands in for 45 s under the defaults."""
    [pid] = agent.deploy(timeout="60s").pids
    replies = [in_background(agent.result, e, seconds=7) for e in ("block_thread", "block_loop")]
    assert [reply.result(60) for reply in replies] == [pid, pid]
    assert agent.status["restarts"] == 0


def test_workers_outlive_the_template_and_new_ones_start_without_it(sup, agent):
    [pid] = agent.deploy().pids
    template = template_of(sup.process)
    os.kill(template, signal.SIGKILL)
    assert agent.result()["pid"] == pid
    agent.kill()
    assert agent.result()["pid"] != pid
    assert template_of(sup.process) not in (None, template)
    assert agent.status["restarts"] == 1


@pytest.mark.heavy
def test_restarts_back_off_and_neither_a_start_nor_a_call_waits_for_ever(tmp_path):
    flags = "--start-timeout 5s --wait-timeout 1s --max-restarts 1000"
    stamped = f"import time; print(time.monotonic(), file=open('starts', 'a'), flush=True)\n{GATED}"
    with Supervisor(tmp_path, *flags.split()) as sup:
        agent = Probe(sup).deploy("1", stamped)
        stuck = in_background(Probe(sup).try_deploy, "1", "import time; time.sleep(999)")
        (agent.workspace / "poison").touch()
        agent.kill()
        reply = agent.call()
        assert (reply.status_code, "no worker ready within 1 s" in reply.text) == (503, True)
        wait_until(lambda: agent.status["restarts"] >= 7, 90)
        agent.wait_for("backoff")
        starts = [float(line) for line in (agent.workspace / "starts").read_text().split()]
        assert starts[6] - starts[5] >= 0.1 * 2**4 / 2

        message = stuck.result(60).json()["error"]["message"]
        assert "was not ready within --start-timeout" in message
        assert "most recent call first" in message or "in <module>" in message
