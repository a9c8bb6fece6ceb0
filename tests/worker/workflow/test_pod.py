"""`par-worker workflow`, as a real process with only a pod's variables and mounted files."""

import itertools
import json
import os
import signal
import subprocess
import threading
import time
from datetime import datetime

import httpx
import pytest

from apkg_tools.errors import PackageError
from par_wire.scheduling import next_slot
from par_worker import AgentError
from par_worker._pod.agent import Pod
from par_worker._pod.model_name import served_models
from tests.support import model_server
from tests.support.supervisor import BIN, PortBlock, wait_until

COUNT = 'steps: [{id: a, set: {n: "{{ state.n | default(0) + 1 }}", who: "{{ input.who }}"}}]'
EACH_SECOND = 'schedule: {cron: "* * * * * *"}\ninput: {who: cron}'
YEARLY = f"0 0 1 {(time.gmtime().tm_mon + 5) % 12 + 1} *"  # Months from now, whatever the date.


class Cluster:
    def __init__(self, folder):
        self.folder, self.config, self.workspace = folder, folder / "config", folder / "workspace"
        self.config.mkdir()
        self.processes, self.ports, self._versions = [], PortBlock(), itertools.count()
        self.variables = {
            "AGENT_NAME": "mail.team",
            "AGENT_CODE_PATH": str(self.config),
            "CONFIG_PATH": str(self.config / "config.yaml"),
            "WORKSPACE_PATH": str(self.workspace),
        }

    def mount(self, workflow, config=""):
        """As the kubelet does: a new folder, and then one link is swapped."""
        version = self.config / f"..v{next(self._versions)}"
        version.mkdir()
        for name, text in {"workflow.yaml": workflow, "config.yaml": config}.items():
            (version / name).write_text(text)
            if not (self.config / name).is_symlink():
                (self.config / name).symlink_to(f"..data/{name}")
        (self.config / "..new").symlink_to(version.name)
        (self.config / "..new").replace(self.config / "..data")

    def start(self, **variables):
        port = self.ports.first + len(self.processes)
        with open(self.folder / "log", "a") as log:
            command = [BIN / "par-worker", "workflow", "--port", str(port)]
            process = subprocess.Popen(
                command, env=self.variables | variables, stdout=log, stderr=log
            )
        self.processes.append(process)
        self.url = f"http://127.0.0.1:{port}"
        wait_until(lambda: self.url in self.log() or process.poll() is not None, 60, self.log)
        assert process.poll() is None, self.log()
        return process

    def run(self, input=None):
        return httpx.post(f"{self.url}/exports/run", json=input, timeout=60, trust_env=False).json()

    def log(self):
        return (self.folder / "log").read_text()

    def wait_for(self, condition):
        def holds():
            path = self.workspace / "state.json"
            return path.exists() and condition(json.loads(path.read_text())["values"])

        wait_until(holds, 60, self.log)


@pytest.fixture
def cluster(tmp_path):
    made = Cluster(tmp_path)
    yield made
    for process in made.processes:
        process.kill()
        process.wait()
    made.ports.close()


@pytest.fixture
def listed_models(monkeypatch):
    names = []

    def list_models(handler):
        assert handler.path == "/v1/models"
        handler._send(model_server.Raw(json.dumps({"data": [{"id": name} for name in names]})))

    monkeypatch.setattr(model_server._Handler, "do_GET", list_models, raising=False)
    return names


def test_a_scheduled_pod_follows_its_files_and_keeps_the_last_good_ones(cluster):
    cluster.mount(COUNT, EACH_SECOND)
    pod = cluster.start(AGENT_MODE="scheduled")
    cluster.wait_for(lambda values: values.get("n", 0) >= 2 and values["who"] == "cron")
    cluster.mount(COUNT.replace("+ 1", "+ 1000"), EACH_SECOND.replace("cron}", "edited}"))
    cluster.wait_for(lambda values: values["n"] > 1000 and values["who"] == "edited")
    cluster.mount("steps: [", "schedule: often")
    wait_until(lambda: cluster.log().count("last good version") == 2, 30, cluster.log)
    before = cluster.run({"who": "me"})["result"]["n"]
    cluster.wait_for(lambda values: values["n"] > before and values["who"] == "edited")
    pod.terminate()
    assert pod.wait(30) == 0


@pytest.mark.heavy
def test_a_service_pod_finds_its_model(cluster, model, mcp, listed_models):
    workflow = "steps: [{id: a, tool: whoami}, {id: b, instruction: '{{ steps.a }}'}]"
    cluster.mount(workflow)
    cluster.start(MODEL_ENDPOINTS=model.url, MCP_SERVERS=mcp.url, AGENT_MODE="service")
    model.script(default="Hello")
    listed_models.append("the-only-one")
    assert cluster.run({})["steps"] == {"a": "first", "b": "Hello"}
    cluster.mount(workflow, "model: from-config")
    cluster.run({})
    assert [request.body["model"] for request in model.requests] == ["the-only-one", "from-config"]
    assert httpx.get(f"{cluster.url}/health", trust_env=False).json()["name"] == "mail-team"


@pytest.mark.heavy
def test_a_killed_pod_resumes_at_its_step_even_if_the_file_broke(cluster, model, mcp):
    release = threading.Event()
    model.script(lambda _: release.wait(60) and "lost", "kept")
    workflow = """
    steps:
      - {id: a, tool: whoami}
      - {id: b, instruction: Go}
      - {id: c, set: {said: "{{ steps.b }}"}}
    """
    cluster.mount(workflow, "cycle_pause: 1h")
    before = len(mcp.calls())
    variables = model.env | {"MCP_SERVERS": mcp.url, "AGENT_MODE": "autonomous"}
    pod = cluster.start(**variables)
    wait_until(lambda: model.requests, 60, cluster.log)
    pod.send_signal(signal.SIGKILL)
    pod.wait()
    release.set()
    cluster.mount("steps: [", "cycle_pause: 1h")
    cluster.start(**variables)
    cluster.wait_for(lambda values: values.get("said") == "kept")
    assert mcp.calls()[before:] == ["whoami"]


@pytest.mark.heavy
def test_of_two_autonomous_pods_one_drives_and_the_other_takes_over(cluster):
    cluster.mount(COUNT, "cycle_pause: 1h\ninput: {who: me}")
    first = cluster.start(AGENT_MODE="autonomous")
    wait_until(lambda: "run_succeeded" in _history(cluster), 30, cluster.log)
    cluster.start(AGENT_MODE="autonomous")
    assert cluster.run({"who": "caller"})["result"]["n"] == 2
    cluster.mount(COUNT, "cycle_pause: 10ms\ninput: {who: second}")
    first.kill()
    cluster.wait_for(lambda values: values["n"] > 5 and values["who"] == "second")


@pytest.mark.heavy
def test_failing_cycles_back_off(cluster, history_of):
    cluster.mount("steps: [{id: a, read: missing}]", "cycle_pause: 500ms")
    cluster.start(AGENT_MODE="autonomous")
    wait_until(lambda: _history(cluster).count("run_failed") >= 3, 30, cluster.log)
    starts = [e["time"] for e in history_of(cluster.workspace) if e["type"] == "run_started"]
    first, second, third = (datetime.fromisoformat(start).timestamp() for start in starts[:3])
    assert second - first > 0.9 and third - second > 1.9


@pytest.mark.heavy
def test_slots_missed_while_down_fire_once(cluster):
    cluster.mount(COUNT, f'schedule: "{YEARLY}"\ninput: {{who: cron}}')
    journal = _journal(cluster)
    journal.parent.mkdir(parents=True)
    years_ago = time.time() - 5 * 365 * 86400
    journal.write_text(json.dumps({"schedule": f"{YEARLY} UTC", "fired_until": years_ago}))
    cluster.start(AGENT_MODE="scheduled")
    cluster.wait_for(lambda values: values.get("n"))
    assert cluster.run({"who": "me"})["result"]["n"] == 2
    assert json.loads(journal.read_text())["fired_until"] > time.time() - 3600


@pytest.mark.heavy
def test_a_missed_slot_fires_after_the_run_that_was_cut_off(cluster):
    cluster.mount(COUNT, f'schedule: "{YEARLY}"\ninput: {{who: cron}}')
    _journal(cluster).parent.mkdir(parents=True)
    stored = {"schedule": f"{YEARLY} UTC", "fired_until": 1e9, "run": {"input": {"who": "cut off"}}}
    _journal(cluster).write_text(json.dumps(stored))
    cluster.start(AGENT_MODE="scheduled")
    wait_until(lambda: json.loads(_journal(cluster).read_text())["fired_until"] > 1e9, 30)
    assert "skipped" not in cluster.log()
    cluster.wait_for(lambda values: values == {"n": 2, "who": "cron"})


@pytest.mark.heavy
def test_missed_slots_can_be_skipped(cluster):
    cluster.mount(COUNT, f'schedule: {{cron: "{YEARLY}", missed: skip}}\ninput: {{who: cron}}')
    _journal(cluster).parent.mkdir(parents=True)
    _journal(cluster).write_text(json.dumps({"schedule": f"{YEARLY} UTC", "fired_until": 1e9}))
    cluster.start(AGENT_MODE="scheduled")
    wait_until(lambda: json.loads(_journal(cluster).read_text())["fired_until"] > 1e9, 30)
    assert "skipped (missed)" in cluster.log()
    assert cluster.run({"who": "me"})["result"]["n"] == 1


@pytest.mark.heavy
def test_firings_overlap_only_if_allowed_and_all_resume(cluster, model):
    release = threading.Event()
    model.script(default=lambda _: release.wait(60) and "done")
    workflow = "steps: [{id: a, instruction: Go}]"
    cluster.mount(workflow, EACH_SECOND)
    variables = model.env | {"AGENT_MODE": "scheduled"}
    pod = cluster.start(**variables)
    wait_until(lambda: model.requests and "skipped (overlap)" in cluster.log(), 30, cluster.log)
    assert len(model.requests) == 1
    stored = json.loads(_journal(cluster).read_text())
    assert list(stored) == ["format", "schedule", "fired_until", "run"]

    cluster.mount(workflow, 'schedule: {cron: "* * * * * *", overlap: allow}')
    wait_until(lambda: len(model.requests) >= 3, 30, cluster.log)
    pod.kill()
    pod.wait()
    release.set()
    stored = json.loads(_journal(cluster).read_text())
    cut_off = [stored["run"], *stored["overlapping"]]
    assert len(cut_off) >= 3

    cluster.mount(workflow, f'schedule: "{YEARLY}"')
    cluster.start(**variables)
    ends = [f'"run": "{run["id"]}", "type": "run_succeeded"' for run in cut_off]
    wait_until(lambda: all(end in _history(cluster) for end in ends), 30, cluster.log)


@pytest.mark.heavy
def test_an_edit_shortens_the_pause_that_is_under_way(cluster):
    cluster.mount(COUNT, "cycle_pause: 1h\ninput: {who: me}")
    cluster.start(AGENT_MODE="autonomous")
    wait_until(lambda: "run_succeeded" in _history(cluster), 30, cluster.log)
    cluster.mount(COUNT, "cycle_pause: 10ms\ninput: {who: me}")
    cluster.wait_for(lambda values: values["n"] > 2)


def _journal(cluster):
    return cluster.workspace / ".workflow" / "driver.json"


def _history(cluster):
    path = cluster.workspace / "history.log"
    return path.read_text() if path.exists() else ""


@pytest.mark.parametrize(
    ("variables", "workflow", "expected"),
    [
        ({"AGENT_MODE": "schedulled"}, COUNT, "Did you mean `scheduled`?"),
        ({"AGENT_MODE": "scheduled"}, COUNT, "config.yaml: schedule: missing"),
        ({"AGENT_MODE": "scheduled", "CONFIG_PATH": ""}, COUNT, "Set CONFIG_PATH"),
        ({"AGENT_CODE_PATH": "nowhere"}, COUNT, "Set AGENT_CODE_PATH"),
        ({"WORKSPACE_PATH": os.devnull}, COUNT, "Set WORKSPACE_PATH"),
        ({}, "steps: [{id: a}]", "workflow.yaml:1: steps[0]: does nothing"),
    ],
)
def test_a_pod_that_cannot_start_says_why(cluster, variables, workflow, expected):
    cluster.mount(workflow)
    with pytest.raises(PackageError) as caught:
        Pod(cluster.variables | variables)
    assert expected in str(caught.value)


async def test_a_model_is_never_guessed(model, listed_models):
    for names, expected in (([], "lists none"), (["a", "b"], "serves several: a, b")):
        listed_models[:] = names
        with pytest.raises(AgentError, match=f"{expected}. Name it with `model:`"):
            await served_models({"MODEL_ENDPOINTS": model.url})


@pytest.mark.parametrize("cron", ["30 1 * * *", "30 2 * * *"])
@pytest.mark.parametrize("day", ["2026-03-08", "2026-11-01"])
@pytest.mark.parametrize("run_takes", [1, 45 * 60])
def test_a_slot_fires_once_on_the_days_the_clocks_change(cron, day, run_takes):
    midnight = datetime.fromisoformat(f"{day}T00:00-04:00").timestamp()
    first = next_slot(cron, "America/New_York", midnight)
    second = next_slot(cron, "America/New_York", first + run_takes)
    assert first - midnight < 5 * 3600 and 22 * 3600 < second - first < 26 * 3600
