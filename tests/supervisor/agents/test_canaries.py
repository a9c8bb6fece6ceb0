"""Canaries and guarded upgrades, on a real supervisor."""

import os
import random
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from tests.supervisor.agents import canary_scene
from tests.supervisor.agents.canary_scene import Subject
from tests.supervisor.agents.load import Load
from tests.supervisor.agents.scene import (
    Probe,
    assert_no_fault,
    in_background,
    wait_until_gone,
)
from tests.support import runs
from tests.support.model_server import ScriptedModel
from tests.support.supervisor import Supervisor, package_bytes, wait_until

pytestmark = pytest.mark.heavy
FAILING = {"environment": {"FAULT": "500"}}


@pytest.fixture(scope="module")
def model():
    with ScriptedModel(default="Hello") as model:
        yield model


@pytest.fixture(scope="module")
def sup(tmp_path_factory, model):
    with Supervisor(tmp_path_factory.mktemp("par"), "--run-retries", 0, env=model.env) as sup:
        yield sup
    assert_no_fault(sup)


@pytest.fixture
def agent(sup):
    subject = Subject(sup)
    yield subject
    subject.remove()


@pytest.fixture(scope="module")
def caller(sup):
    return Subject(sup).deploy(calls=["*"])


def code(reply):
    return reply.status_code, reply.json()["error"]["code"]


def test_every_route_reaches_both_versions_and_its_failures_count(agent, caller):
    """Both versions fail, so that neither is the worse."""
    agent.deploy(**FAILING).canary(**FAILING)

    def errors():
        canary = agent.status["canary"]
        return canary["errors"], canary["baseline"]["errors"]

    for route in canary_scene.ROUTES:
        new, old = errors()
        while errors()[0] == new or errors()[1] == old:
            before = sum(errors())
            route(agent, caller)
            wait_until(lambda n=before: sum(errors()) > n, message=lambda it=route: it.__name__)
    canary = agent.status["canary"]
    assert canary["calls"] == canary["errors"]


@pytest.mark.parametrize("route", ["export", "ctx_call", "program"])
def test_a_version_that_fails_every_call_is_dropped_within_20_failures(agent, caller, route):
    program = route == "program"
    agent.deploy(program=program).canary(percent=10, program=program, **FAILING)
    failures = 0
    while agent.status["canary"]:
        if route == "ctx_call":
            failures += caller.result("relay", agent=agent.name, times=10).count("fault")
        else:
            failures += sum(not agent.call().is_success for _ in range(20))
    why = agent.until_dropped()
    assert 5 <= failures <= 20
    assert why.startswith("PAR dropped the canary 2: it failed") and why in agent.logs
    assert (agent.versions(), agent.result()) == (["1"], "1")


def test_an_equally_good_version_is_kept_for_10_000_calls(sup, agent, caller):
    agent.deploy().canary(percent=10)
    with ThreadPoolExecutor(8) as pool:  # In small batches, so that none nears a timeout.
        batches = pool.map(lambda n: caller.result("relay", agent=agent.name, times=n), [100] * 100)
    results = [result for batch in batches for result in batch]
    share = results.count("2")
    assert 800 < share < 1200 and results.count("1") == 10_000 - share  # 6.6 deviations.

    def counted():
        canary = agent.status["canary"]
        return canary["calls"], canary["errors"], canary["baseline"]["calls"]

    wait_until(lambda: counted() == (share, 0, 10_000 - share), message=counted)
    metrics = sup.http.get("/metrics").text
    assert f'par_canary_percent{{agent="{agent.name}"}} 10' in metrics
    assert (
        f'par_rollout_calls_total{{agent="{agent.name}",side="new",version="2"}} {share}' in metrics
    )


def test_a_callers_mistakes_do_not_count_but_a_crash_does(agent):
    agent.deploy().canary(environment={"FAULT": "422"})
    while agent.status["canary"]["calls"] < 40:
        agent.call()
    assert agent.status["canary"]["errors"] == 0
    (pid,) = (it["pid"] for it in agent.status["workers"] if it["version"] == "2")
    os.kill(pid, signal.SIGKILL)
    assert "dropped the canary 2: it crashed" in agent.until_dropped()
    assert agent.events()[0]["action"] == "canary.drop"
    assert (agent.status["state"], agent.versions()) == ("running", ["1"])
    assert code(agent.try_to("promote")) == (409, "no_canary")
    assert code(agent.try_to("rollback")) == (409, "already_rolled_back")


def test_an_affinity_value_stays_on_one_side_by_every_way_and_after_idling(agent, caller):
    agent.deploy(affinity="user").canary(affinity="user", replicas=2)
    users = [f"user-{n}" for n in range(12)]
    sides = [agent.result(user=user) for user in users]
    assert set(sides) == {"1", "2"} and agent.versions() == ["1", "2", "2"]
    agent.configure({"idle_timeout": "0.2s"})
    assert agent.wait_for("idle")["workers"] == []
    for user, side in zip(users, sides, strict=True):
        assert caller.result("relay", agent=agent.name, user=user, times=2) == [side, side]
        assert agent.result(user=user) == side


def test_no_call_is_lost_to_a_canary_its_drop_or_its_promotion(sup, neighbour):
    agent = Probe(sup).deploy()

    def canary(version):
        package = package_bytes(agent.write(version))
        sup.http.post("/v1/agents?canary=50", content=package).raise_for_status()
        load.next_round()

    with Load(agent, neighbour) as load:
        canary("2")
        assert agent.act("rollback")["canary"] is None
        load.next_round()
        canary("3")
        pid = agent.pids[1]
        status = agent.act("promote")
        load.next_round()
    assert not load.failures
    assert (status["version"], status["previous_version"], agent.pids) == ("3", "1", [pid])
    agent.remove()


def test_config_secrets_and_later_deploys_during_a_canary(sup, agent):
    assert code(agent.try_canary()) == (409, "no_baseline")
    assert sup.http.get(f"/v1/agents/{agent.name}").status_code == 404
    agent.deploy()
    assert code(agent.try_canary("1")) == (409, "same_package")
    assert agent.try_canary(percent=100).status_code == 422
    agent.canary(overrides=["environment.A=own"])
    assert agent.on_each_version("variable", name="A") == {"1": [None], "2": ["own"]}
    pids = agent.pids
    assert agent.canary(percent=60)["canary"]["percent"] == 60 and agent.pids == pids
    refusal = agent.try_canary("3", names=["who"])
    assert code(refusal) == (409, "canary_incompatible") and "lacks the export" in refusal.text
    assert agent.pids == pids
    agent.configure({"environment.B": "both"})
    assert agent.on_each_version("variable", name="B") == {"1": ["both"], "2": ["both"]}
    sup.http.put(f"/v1/agents/{agent.name}/secrets/KEY", json={"value": "x"}).raise_for_status()
    assert agent.on_each_version("variable", name="A") == {"1": [None], "2": ["own"]}
    pid = agent.pids[0]
    agent.canary("3", secrets=["KEY"])
    assert agent.pids[0] == pid
    assert agent.on_each_version("variable", name="KEY")["3"] == ["x"]
    assert agent.deploy("4").status["canary"] is None
    assert (agent.versions(), agent.status["previous_version"]) == (["4"], "1")


def test_a_rollback_mends_an_agent_whose_canary_no_longer_starts(agent):
    agent.deploy().canary()
    agent.act("stop")
    (agent.workspace / "poison-2").touch()
    assert not agent.try_to("start").is_success
    assert (agent.act("rollback")["state"], agent.result()) == ("running", "1")


def test_schedules_fire_on_the_canary(agent):
    schedules = [{"cron": "* * * * * *", "export": "who"}]
    agent.deploy(schedules=schedules).canary(percent=99, **FAILING)
    wait_until(lambda: agent.status["canary"]["errors"])


def test_each_version_has_its_own_rights(agent, caller):
    agent.deploy(network=False).canary(calls=[caller.name], network=False)
    refused = ["call_not_allowed", "call_not_allowed"]
    found = agent.on_each_version("attempts", agent=caller.name)
    assert found == {"1": refused, "2": ["1", "published"]}
    agent.act("promote")
    agent.canary("3", network=False)
    found = agent.on_each_version("attempts", agent=caller.name)
    assert found == {"2": ["1", "published"], "3": refused}


def test_each_version_has_its_own_model_and_network(agent):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        agent.deploy(model="gateway", network=False)
        agent.canary(overrides=[f"network=127.0.0.1:{port}"])
        found = agent.on_each_version("outside", port=port)
        assert found == {"1": [True, False], "2": [False, True]}
        agent.act("promote")
        agent.canary("3", model="gateway", overrides=["network=false"])
        found = agent.on_each_version("outside", port=port)
        assert found == {"2": [False, True], "3": [True, False]}


def test_a_durable_run_ends_on_the_canary_that_it_began_on(sup, agent):
    agent.deploy().canary(percent=99)

    def waiting_on_canary():
        run = runs.reaches(sup, runs.start(sup, agent.name, "approval"), "waiting")
        return run["version"] == "2" and run["id"]

    def finish(run_id):
        runs.act(sup, run_id, "answer", name="go", value=True)
        return runs.reaches(sup, run_id, *runs.ENDED)["output"]

    first, second = wait_until(waiting_on_canary), wait_until(waiting_on_canary)
    folder = sup.data_dir / "packages" / agent.canary(percent=1)["canary"]["digest"].split(":")[1]
    assert finish(first) == ["2", "2"]
    pid = agent.pids[1]
    agent.act("rollback")
    wait_until_gone(pid)
    assert finish(second) == ["2", "2"]
    agent.act("restart")  # An operation, after which unused packages are collected.
    wait_until(lambda: not folder.exists())


def test_auto_rollback_undoes_an_upgrade_that_fails_or_crashes(agent):
    agent.deploy().configure({"auto_rollback": "true"})
    assert agent.deploy("2", **FAILING).status["guard"]["baseline"]["version"] == "1"
    while agent.status["guard"]:
        agent.call()
    assert agent.until_dropped().startswith("PAR rolled back the upgrade to 2: it failed 8 of 8")
    wait_until(lambda: agent.call().json() == "1")
    agent.deploy("3").kill()
    assert "upgrade to 3: it crashed" in agent.until_dropped()
    wait_until(lambda: agent.versions() == ["1"])


def test_a_canary_a_baseline_and_the_audit_trail_outlast_a_reload(sup, agent):
    guarded = Subject(sup).deploy()
    guarded.canary(**FAILING)
    while guarded.status["canary"]:
        guarded.call()
    guarded.until_dropped()
    guarded.configure({"auto_rollback": "true"})
    guarded.result()

    agent.deploy(timeout="10m").canary(timeout="10m", **FAILING)
    agent.on_each_version("variable", name="A")
    counted, pids, events = agent.status["canary"], agent.pids, agent.events()
    held = [in_background(agent.call, "held") for _ in range(60)]
    arrivals = agent.workspace / "arrivals"
    wait_until(lambda: arrivals.exists() and len(arrivals.read_text()) == len(held), 60)
    sup.http.post("/v1/reload", timeout=300).raise_for_status()
    # These end in the old supervisor, which must pass no verdict on workers that it gave up.
    (agent.workspace / "released").touch()
    assert {call.result(60).status_code for call in held} == {200, 500}
    assert "dropped" not in agent.logs
    assert (agent.status["canary"], agent.pids, agent.events()) == (counted, pids, events)
    assert sup.http.get("/v1/audit").json()["events"][0]["action"] == "reload"
    while agent.status["canary"]:
        agent.call()
    assert "dropped the canary 2: it failed" in agent.until_dropped()

    baseline = guarded.deploy("3").status["guard"]["baseline"]
    assert baseline["calls"] > baseline["errors"] == 0  # Without the dropped canary's.
    guarded.remove()


def test_the_commands(sup, agent):
    agent.deploy()
    begun = sup.cli("deploy", agent.write("2"), "--canary", "10")
    assert "Its canary 2 takes 10% of the calls." in begun.stdout, begun.stderr
    rows = [line.split() for line in sup.cli("status", agent.name).stdout.splitlines()]
    assert ["1", "90%", "0", "0", "-"] in rows and ["2", "10%", "0", "0", "-"] in rows
    assert sup.cli("promote", agent.name).stdout == f"{agent.name} 2 is running.\n"


def test_a_canary_outlasts_a_backup_and_sigkill_at_any_moment_of_its_promotion(tmp_path):
    chance = random.Random(22)
    with Supervisor(tmp_path / "first") as first:
        agent = Subject(first).deploy()
        agent.canary(overrides=["environment.A=own"])
        agent.on_each_version("variable", name="A")
        counted = agent.status["canary"]
        first.restart()
        assert agent.status["canary"] == counted
        assert first.cli("backup", tmp_path / "backup").returncode == 0
    restored = Supervisor(tmp_path / "second")
    assert restored.cli("restore", tmp_path / "backup").returncode == 0
    with restored as sup:
        agent, old = Subject(sup, agent.name), 1
        assert agent.on_each_version("variable", name="A") == {"1": [None], "2": ["own"]}
        for longest in (0.002, 0.006, 0.02):
            pids = agent.pids
            promoting = in_background(agent.try_to, "promote")
            time.sleep(chance.uniform(0, longest))  # Any moment is right.
            sup.stop(signal.SIGKILL)
            answered = not isinstance(promoting.exception(60), httpx.TransportError)
            sup.start()
            wait_until_gone(*pids)
            if (status := agent.status)["canary"] is None:
                old += 1
                assert (status["version"], agent.result()) == (str(old), str(old))
                agent.canary(str(old + 1))
            else:
                assert not answered
            assert set(agent.on_each_version("variable", name="A")) == {str(old), str(old + 1)}
    assert_no_fault(first)
    assert_no_fault(sup)
