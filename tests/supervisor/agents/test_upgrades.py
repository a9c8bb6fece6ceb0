import os
from glob import glob

import pytest

from tests.supervisor.agents.scene import (
    BROKEN,
    GATED,
    Held,
    in_background,
    is_alive,
    wait_until_gone,
)
from tests.support.supervisor import wait_until

FLAGS = "--max-restarts 0"


def test_the_old_version_serves_until_the_new_is_ready_and_then_drains(agent, neighbour):
    agent.deploy("1")
    with agent.gate() as arrival:
        upgrade = in_background(agent.deploy, "2", GATED)
        arrival()
        assert (agent.status["state"], agent.result()["version"]) == ("running", "1")
        direct, from_agent = Held(agent), Held(agent, through=neighbour)
    upgrade.result(60)
    assert agent.result()["version"] == "2"
    assert neighbour.result("relay", agent=agent.name)["version"] == "2"
    assert [worker["pid"] for worker in agent.status["draining"]] == [direct.pid]
    assert direct.release().json()["version"] == "1"
    assert is_alive(direct.pid)
    assert from_agent.release().json()["version"] == "1"
    wait_until_gone(direct.pid)


def test_a_stream_goes_on_through_an_upgrade(agent):
    [old] = agent.deploy("1").pids
    with agent.ticking() as lines:
        agent.deploy("2")
        assert "data: 30" in lines
    wait_until_gone(old)


def test_a_version_that_fails_to_start_changes_nothing(agent):
    before = agent.deploy("1").status
    with agent.gate() as arrival:
        upgrade = in_background(agent.try_deploy, "2", GATED + BROKEN)
        arrival()
        assert agent.result()["version"] == "1"
    assert upgrade.result(60).status_code == 422
    after = agent.status
    for key in ("state", "version", "digest", "previous_version", "restarts"):
        assert after[key] == before[key]
    assert after["last_error"].startswith("Version 2 did not start.")
    assert agent.result()["pid"] == before["workers"][0]["pid"]


def test_rollback_returns_to_the_last_version_that_ran(agent):
    reply = agent.deploy("1").try_to("rollback")
    assert (reply.status_code, reply.json()["error"]["code"]) == (409, "no_previous_version")
    agent.deploy("2").try_deploy("3", BROKEN)
    agent.deploy("2")  # The same package again is no new version.
    assert agent.act("rollback")["previous_version"] == "2"
    assert agent.result()["version"] == "1"
    agent.act("rollback")
    assert agent.result()["version"] == "2"


def test_rollback_mends_a_failed_agent(agent):
    agent.deploy("1").deploy("2").kill()
    agent.wait_for("failed")
    assert agent.act("rollback")["state"] == "running"
    assert agent.result()["version"] == "1"


def test_a_rollback_that_fails_to_start_changes_nothing(agent):
    agent.deploy("1", GATED).deploy("2")
    (agent.workspace / "poison").touch()
    assert agent.try_to("rollback").status_code == 422
    assert agent.result()["version"] == "2"


def test_config_changes_settings_and_limits_and_outlives_upgrades(agent):
    digest = agent.deploy("1", settings={"style": "brief"}).status["digest"]
    held = Held(agent)
    changes = {"settings.style": "long", "resources.open_files": "200", "replicas": "2"}
    status = agent.configure(changes)
    assert (status["digest"], len(status["workers"])) == (digest, 2)
    assert held.release().json()["settings"] == {"style": "brief"}
    for step in (lambda: None, lambda: agent.deploy("2"), lambda: agent.act("rollback")):
        step()
        assert agent.result()["settings"] == {"style": "long"}
        assert agent.result("rlimit", name="NOFILE") == [200, 200]
    agent.configure({"settings": None})
    assert agent.result()["settings"] == {"style": "brief"}


@pytest.mark.parametrize(
    "changes", [{"resources.memory": "512"}, {"nonsense": "1"}, {"environment.BREAK": "1"}]
)
def test_a_config_that_is_invalid_or_breaks_the_agent_is_refused(sup, agent, changes):
    pids = agent.deploy("1", "import os; assert 'BREAK' not in os.environ").pids
    path = f"/v1/agents/{agent.name}/config"
    assert sup.http.patch(path, json=changes).status_code == 422
    assert sup.http.get(path).json()["overrides"] == {}
    assert agent.pids == pids


def test_config_shows_the_pause_between_cycles(sup, agent):
    agent.deploy().configure({"cycle_pause": "7s"})
    assert sup.http.get(f"/v1/agents/{agent.name}/config").json()["effective"]["cycle_pause"] == 7


def test_config_mends_an_agent_that_never_started_and_leaves_a_stopped_one_stopped(agent):
    agent.try_deploy("1", "import os; os.environ['NEEDED']")
    assert agent.configure({"environment.NEEDED": "1"})["state"] == "running"
    agent.act("stop")
    assert agent.configure({"settings.x": "y"})["state"] == "stopped"
    assert "par-supervisor start" in agent.call().text
    agent.act("start")
    assert agent.result()["settings"] == {"x": "y"}


def test_packages_are_collected_unless_running_draining_or_previous(sup, agent):
    def wait_for_shelf(*digests):
        def shelf():
            return {f"sha256:{path.name}" for path in (sup.data_dir / "packages").iterdir()}

        wait_until(lambda: shelf() - others == set(digests), message=shelf)

    running = sup.http.get("/v1/agents").json()["agents"]
    others = {status["digest"] for status in running}
    first = agent.deploy("1").status["digest"]
    held = Held(agent)
    _, previous, current = (agent.deploy(version).status["digest"] for version in "234")
    wait_for_shelf(first, previous, current)
    agent.try_deploy("5", BROKEN)
    wait_for_shelf(first, previous, current)
    held.release()
    wait_for_shelf(previous, current)
    assert agent.act("rollback")["version"] == "3"


@pytest.mark.heavy
def test_environments_are_collected_once_no_version_needs_them(sup, agent):
    def installed():
        # Path.glob fails if a folder goes while it looks.
        return glob(f"{sup.data_dir}/environments/*/lib/*/site-packages/cowsay")

    agent.deploy("1", "import cowsay", dependencies=["cowsay==6.1"]).deploy("2")
    [folder] = installed()
    stale = agent.deploy("3", "import cowsay", dependencies=["cowsay==6.1"]).status["digest"]
    agent.deploy("4", "import cowsay", dependencies=["cowsay==6.1"]).deploy("5")
    wait_until(lambda: not (sup.data_dir / "packages" / stale.removeprefix("sha256:")).exists())
    assert os.path.exists(folder)  # For a rollback.
    agent.deploy("6")
    wait_until(lambda: not installed())
