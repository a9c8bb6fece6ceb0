import contextlib
import itertools
import os
import random
import signal
import time

import httpx
import psutil
import pytest

from tests.supervisor.agents.load import Load
from tests.supervisor.agents.scene import BROKEN, Probe, assert_no_fault, in_background, is_alive
from tests.support.supervisor import Supervisor, wait_until

pytestmark = pytest.mark.heavy
FLAGS = "--max-restarts 1000 --max-backoff 100ms"

BREAKAGES = {
    3: {"at_import": BROKEN},
    7: {"at_import": "import os; os._exit(0)"},
    10: {"at_import": "import ctypes; ctypes.string_at(0)"},
    14: {
        "at_import": "kept = b'x' * 2**29; import time; time.sleep(50)",
        "resources": {"memory": "64MB"},
    },
    19: {"secrets": ["NEVER_SET"], "environment": {"KEY": "${NEVER_SET}"}},
}
ROLLBACKS_AFTER = (2, 7, 9, 16, 20)
LEAVES_A_CHILD = "import subprocess; subprocess.Popen(['sleep', '999'], start_new_session=True)"


def test_20_upgrades_5_of_them_broken_and_5_rollbacks_lose_no_call(agent, neighbour):
    current, previous = "0", None
    agent.deploy(current)

    def everyone_gets(version):
        return {call.reply.get("version") for call in load.next_round()} == {version}

    with Load(agent, neighbour) as load:
        for number in range(1, 21):
            if number in BREAKAGES:
                assert agent.try_deploy(number, **BREAKAGES[number]).status_code == 422
            else:
                agent.deploy(number, replicas=1 + number % 2)
                current, previous = str(number), current
            assert everyone_gets(current), load.failures
            if number in ROLLBACKS_AFTER:
                agent.act("rollback")
                current, previous = previous, current
                assert everyone_gets(current), load.failures
    assert load.failures == []
    served = {int(call.reply["version"]) for call in load.calls} | {0}
    assert served == set(range(21)) - BREAKAGES.keys()
    assert agent.status["restarts"] == 0
    wait_until(lambda: not agent.status["draining"])


def test_50_sigkills_fail_only_calls_in_flight_on_that_worker(sup, agent, neighbour):
    agent.deploy()
    kills = []
    with Load(agent, neighbour) as load, Load(neighbour, neighbour) as next_door:
        for _ in range(50):
            assert [call.status for call in load.next_round()] == [200] * 6
            [pid] = agent.pids
            sent = time.monotonic()
            os.kill(pid, signal.SIGKILL)
            wait_until(lambda pid=pid: pid not in agent.pids)
            kills.append((sent, time.monotonic()))
            # From here on, the supervisor knows. Its word to the calling agent may be on its way.
            wait_until(lambda: agent.pids)
        load.next_round()
    assert next_door.failures == []
    assert neighbour.status["restarts"] == 0
    assert agent.status["restarts"] == 50
    assert {call.status for call in load.failures} == {502}
    for client, calls in load.clients.items():
        blamed = [
            next((k for k in kills if call.began < k[1] and call.ended > k[0]), None)
            for call in calls
            if call.status != 200
        ]
        assert None not in blamed, client
        assert len(blamed) == len(set(blamed)), f"{client} lost two calls to one kill"


def test_an_agents_call_that_begins_just_after_a_death_goes_to_the_new_worker(agent, neighbour):
    agent.deploy()
    watching = neighbour.workspace / "watching"
    for _ in range(25):
        call = in_background(neighbour.result, "relay_to_the_dead", agent=agent.name)
        wait_until(watching.exists)
        watching.unlink()
        os.kill(agent.pids[0], signal.SIGKILL)
        assert call.result(60)["status"] == 200


def processes_of(sup):
    """By descent, and by working folder, since orphans have no descent."""
    found = set()
    with contextlib.suppress(psutil.NoSuchProcess):
        found.update(psutil.Process(sup.process.pid).children(recursive=True))
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if process.cwd().startswith(str(sup.data_dir)):
                found.add(process)
    return found


@pytest.mark.timeout(600)
def test_sigkill_of_the_supervisor_at_20_random_moments_loses_no_deploy(tmp_path):
    moments, versions = random.Random(3), itertools.count(1)
    acknowledged, attempted, cut_off = {}, {}, 0

    def keep_deploying(agent):
        with contextlib.suppress(httpx.TransportError):
            while True:
                version = attempted[agent] = str(next(versions))
                agent.deploy(version, LEAVES_A_CHILD)
                acknowledged[agent] = version

    with Supervisor(tmp_path) as sup:
        agents = [Probe(sup), Probe(sup)]
        for round in range(20):
            newcomer = [Probe(sup)] if round % 4 == 0 else []
            deploys = [in_background(keep_deploying, agent) for agent in agents + newcomer]
            if round % 2:  # On a slow machine too, some rounds get a deploy through.
                earlier = dict(acknowledged)
                wait_until(lambda earlier=earlier: acknowledged != earlier, 120)
            time.sleep(moments.uniform(0, 0.6))
            old = processes_of(sup)
            sup.stop(signal.SIGKILL)
            cut_off += any(acknowledged.get(agent) != attempted.get(agent) for agent in agents)
            for deploy in deploys:
                deploy.result(60)
            if round % 5 == 0:  # And once more, as it recovers.
                endpoint = sup.data_dir / "endpoint.json"
                endpoint.unlink()
                sup.launch()
                wait_until(endpoint.exists, 120)
                time.sleep(moments.uniform(0, 0.4))
                old |= processes_of(sup)
                sup.stop(signal.SIGKILL)
            old |= processes_of(sup)

            sup.start()
            assert not [p for p in old if p.is_running() and is_alive(p.pid)]
            for agent, version in acknowledged.items():
                # A deploy that was cut off may have been stored just before its answer.
                acknowledged[agent] = agent.result()["version"]
                assert acknowledged[agent] in (version, attempted[agent])
            for status in sup.http.get("/v1/agents").json()["agents"]:
                assert (status["state"], len(status["workers"])) == ("running", 1)
        assert cut_off >= 10
        wait_until(lambda: len(os.listdir(sup.data_dir / "packages")) <= 2 * len(attempted))
    assert not [p for p in processes_of(sup) if is_alive(p.pid)]
    assert_no_fault(sup)
