"""The agents that use a model refuse a bad setting as they start, not at their next call."""

import subprocess
import sys

import pytest

from tests.support.supervisor import REPO, Supervisor

# In a process of its own, since other tests may have imported the agent.
START = (
    "from par_worker.testing import TestAgent\nwith TestAgent(settings={'tempreature': 1}): pass"
)


@pytest.mark.heavy
@pytest.mark.parametrize(
    "folder",
    [
        "builder",
        "chat",
        "coder",
        "memory",
        "orchestrator",
        "planner",
        "react",
        "research",
        "router",
    ],
)
def test_an_unknown_setting_stops_the_start(folder):
    done = subprocess.run(
        [sys.executable, "-c", START], cwd=REPO / "agents" / folder, capture_output=True, text=True
    )
    assert done.returncode == 1 and "settings.tempreature" in done.stderr, done.stderr


@pytest.mark.heavy
def test_config_set_refuses_a_bad_value_and_the_old_worker_stays(tmp_path):
    with Supervisor(tmp_path, bundled="chat") as sup:
        [worker] = sup.act("chat", "start")["workers"]
        done = sup.cli("config", "set", "chat", "settings.temperature=hot")
        assert done.returncode == 1 and "settings.temperature" in done.stderr, done.stderr
        assert "Nothing was changed" in done.stderr and "Traceback" not in done.stderr
        assert [each["pid"] for each in sup.status("chat")["workers"]] == [worker["pid"]]
        assert sup.http.get("/v1/agents/chat/config").json()["overrides"] == {}
