"""Temporary deployments: private, idle, and gone when their client is."""

import contextlib
import hashlib
import json
import signal
import subprocess

import grpc
import httpx
import pytest

from par_builder.review import TrialError, _failure
from par_supervisor.cli.client import Client
from par_supervisor.cli.manifest_edits import next_version
from par_supervisor.cli.trial import Trial
from tests.support.supervisor import BIN, Supervisor, invocation, wait_until, write_agent

MAIN = """\
import time

def run(seconds: float = 0):
    time.sleep(seconds)
    return "ran"

async def relay(to: str, ctx):
    return await ctx.call(to, "run")
"""
EXPORTS = (
    "version: 1\nexports: [{name: run, handler: main:run}, {name: relay, handler: main:relay}]\n"
)


@pytest.fixture(scope="module")
def sup(tmp_path_factory):
    with Supervisor(
        tmp_path_factory.mktemp("par"), "--drain-timeout", "1", "--log-format", "json"
    ) as it:
        yield it


def trials(sup):
    agents = sup.http.get("/v1/agents").json()["agents"]
    return [each for each in agents if each["name"].startswith("par-trial-")]


@contextlib.contextmanager
def reserved(sup, **params):
    with sup.http.stream("POST", "/v1/trials", params=params) as reply:
        lines = reply.iter_lines()
        yield json.loads(next(lines).removeprefix("data: "))["name"]


def test_only_an_admin_can_see_or_call_it(sup, tmp_path):
    sup.deploy(write_agent(tmp_path / "a", f"name: relay\ncalls: ['*']\n{EXPORTS}", MAIN))
    assert sup.result("relay", "relay", {"to": "relay"}) == "ran"
    token = {"authorization": f"Bearer {sup.create_token('every agent')}"}
    assert sup.http.post("/v1/trials", headers=token).status_code == 403
    with reserved(sup) as name, httpx.Client(base_url=sup.url, trust_env=False) as anyone:
        sup.deploy(write_agent(tmp_path / "b", f"name: {name}\n{EXPORTS}", MAIN))
        assert sup.result(name, "run") == "ran"
        assert anyone.post("/agents/relay/exports/run").json() == "ran"
        for headers, status in (({}, 404), (token, 403)):
            assert name not in anyone.get("/agents", headers=headers).text
            assert anyone.post(f"/agents/{name}/exports/run", headers=headers).status_code == status
        wanted = {"agent": name, "export": "run"}
        assert anyone.post("/v1/runs", json=wanted, headers=token).status_code == 403
        assert "There is no agent" in sup.call("relay", "relay", {"to": name}).text
        with sup.grpc() as stub, pytest.raises(grpc.RpcError) as refusal:
            stub.Invoke(invocation(name, "run"))
        assert refusal.value.code() == grpc.StatusCode.NOT_FOUND
    wait_until(lambda: not trials(sup) and not sup.workspace(name).exists())


def test_it_has_no_schedule_or_subscription(sup, tmp_path, monkeypatch):
    triggers = "schedules: [{cron: '* * * * * *', export: run}]\nmode: scheduled\n"
    triggers += "subscriptions: [{topic: news, export: run}]\n"
    folder = write_agent(tmp_path, f"name: busy\n{triggers}{EXPORTS}", MAIN)
    seen = []

    class Examples(list):
        def __iter__(self):  # While the trial is deployed.
            seen.extend(
                [trials(sup)[0]["schedules"], sup.http.post("/v1/topics/news").json()["runs"]]
            )
            return super().__iter__()

    monkeypatch.delenv("PAR_TOKEN", raising=False)
    outcome = Trial(Client(None, sup.data_dir), folder, "run", Examples([{"input": {}}])).run({})
    assert (outcome["results"], seen, trials(sup)) == (["ran"], [[], []], [])


@pytest.mark.heavy
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_it_is_removed_when_create_is_interrupted(sup, tmp_path, number):
    # This stands where the builder would, to hand `create` an agent whose call takes long.
    files = {"agent.yaml": f"name: slow\n{EXPORTS}", "main.py": MAIN}
    built = {
        "type": "result",
        "spec": {"name": "slow"},
        "valid": True,
        "artifacts": [{"filename": name, "code": code} for name, code in files.items()],
        "examples": [{"input": {"seconds": 100}}],
    }
    manifest = "name: builder\nversion: 1\nexports: [{name: build_stream, handler: main:build}]"
    sup.deploy(write_agent(tmp_path / "b", manifest, f"def build(request):\n    yield {built!r}"))
    # In a shell's background job, SIGINT is ignored, and the command would inherit that.
    command = ["env", "--default-signal=INT", BIN / "par-supervisor", "create", "be slow"]
    with subprocess.Popen(command, env=sup.env, cwd=tmp_path) as process:
        try:
            wait_until(lambda: any(w["in_flight"] for t in trials(sup) for w in t["workers"]))
        finally:
            process.send_signal(number)
    assert process.returncode == (128 + number if number == signal.SIGINT else -number)
    wait_until(lambda: not trials(sup))


@pytest.mark.heavy
def test_it_does_not_outlive_the_supervisor_and_nor_do_its_secrets(sup, tmp_path):
    sup.deploy(write_agent(tmp_path / "a", f"name: owner\n{EXPORTS}", MAIN))
    sup.http.put("/v1/agents/owner/secrets/KEY", json={"value": "hunter2"})

    def secrets(name):
        return sup.http.get(f"/v1/agents/{name}/secrets").json()["secrets"]

    with reserved(sup) as name, reserved(sup, secrets_of="owner") as unused:
        sup.deploy(write_agent(tmp_path / "b", f"name: {name}\n{EXPORTS}", MAIN))
        assert (secrets(name), secrets(unused)) == ([], ["KEY"])
        sup.restart(signal.SIGKILL)
    wait_until(lambda: not trials(sup) and not secrets(unused))
    with reserved(sup):
        assert sup.stop() == 0
    sup.start()
    assert secrets("owner") == ["KEY"]


def test_a_failure_comes_back_with_its_trace(sup, tmp_path, monkeypatch):
    monkeypatch.delenv("PAR_TOKEN", raising=False)
    folder = write_agent(tmp_path, f"name: failing\n{EXPORTS}", MAIN)
    trial = Trial(Client(None, sup.data_dir), folder, "run", [{"input": {"seconds": -1}}])
    error = trial.run({})["error"]
    assert error["trace"].startswith("Traceback (most recent call last):\n")
    assert 'main.py", line 4, in run\n' in error["trace"]
    error = trial.run({"main.py": "A = math.pi\n"})["error"]
    assert error["code"] == "start_failed"
    failure = _failure(TrialError(**error), 0, {"main.py": ""})
    assert (failure.error_type, failure.stage, failure.line) == ("NameError", "load", 1)
    error = trial.run({"main.py": "import not_installed\n"})["error"]  # Advice follows its trace.
    failure = _failure(TrialError(**error), 0, {"main.py": ""})
    assert failure.signature == "ModuleNotFoundError: No module named 'not_installed'"


def test_an_admin_can_download_the_deployed_package(sup, tmp_path):
    digest = sup.deploy(write_agent(tmp_path, f"name: kept\n{EXPORTS}", MAIN))["digest"]
    package = sup.http.get("/v1/agents/kept/package").content
    assert digest == f"sha256:{hashlib.sha256(package).hexdigest()}"
    token = {"authorization": f"Bearer {sup.create_token('scoped', ['kept'])}"}
    assert sup.http.get("/v1/agents/kept/package", headers=token).status_code == 403


def test_the_next_version():
    versions = ["1.0.9", "1.10", "2", "2.0-rc1", "1.0-beta"]
    assert [*map(next_version, versions)] == ["1.0.10", "1.10.1", "2.1", "2.0-rc2", "1.0-beta.1"]
