"""schemathesis looks for a request that the management API answers with 5xx."""

import subprocess
from xml.etree import ElementTree

import pytest

from tests.support.supervisor import BIN, Supervisor, wait_until, write_agent

pytestmark = [pytest.mark.heavy, pytest.mark.timeout(400)]

MANIFEST = """
name: target
version: 1.0.0
exports: [{name: echo, handler: "main:echo"}]
subscriptions: [{topic: news, export: echo}]
"""
# A followed log never ends.
CONFIG = """
headers = { Authorization = "Bearer ${PAR_TOKEN}" }
[phases.coverage]
unexpected-methods = []
[parameters]
"query.follow" = false
"""


@pytest.fixture(scope="module")
def sup(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fuzz")
    agent = write_agent(folder / "target", MANIFEST, "def echo(request: dict): return request")
    # Offline, so that no made-up dependency is looked up anywhere.
    with Supervisor(folder, "--packages", agent, env={"UV_OFFLINE": "1"}) as sup:
        yield sup


def fuzz(sup, folder, *options, parameters=None):
    """Returns the operations that it tried."""
    fixed = "".join(f'"{key}" = "{value}"\n' for key, value in (parameters or {}).items())
    (folder / "schemathesis.toml").write_text(CONFIG + fixed)
    result = subprocess.run(
        [
            *(BIN / "schemathesis", "run", f"{sup.url}/openapi.json", "--max-redirects=0"),
            *("--checks=not_a_server_error", "--phases=coverage,fuzzing", "--max-examples=8"),
            *("--seed=1", "--generation-database=none", "--suppress-health-check=all"),
            *("--no-shrink", "--request-timeout=30", "--report-junit-path=report.xml", *options),
        ],
        cwd=folder,
        env=sup.env | {"PAR_TOKEN": sup.token, "NO_PROXY": "*", "no_proxy": "*"},
        capture_output=True,
        text=True,
        timeout=360,
    )
    assert result.returncode == 0, result.stdout + result.stderr + sup.output()
    assert "Traceback" not in sup.output()
    cases = ElementTree.parse(folder / "report.xml").iter("testcase")
    return {case.get("name") for case in cases if case.find("skipped") is None}


def test_with_a_real_agent_run_and_topic(sup, tmp_path):
    run = sup.http.post("/v1/runs", json={"agent": "target", "export": "echo"}).json()["id"]
    wait_until(lambda: sup.http.get(f"/v1/runs/{run}").json()["state"] == "succeeded")
    real = {
        "path.name": "target",
        "path.run_id": run,
        "path.topic": "news",
        "path.key": "KEY",
        "body.agent": "target",
        "body.export": "echo",
    }
    tried = fuzz(
        sup,
        tmp_path,
        r"--include-path-regex=^/v1/(agents/\{name\}/(config|secrets|logs|rollback)|runs|topics)",
        parameters=real,
    )
    assert {"PATCH /v1/agents/{name}/config", "POST /v1/runs"} <= tried
    assert sup.result("target", "echo", {"still": "here"}) == {"still": "here"}


def test_every_operation_with_made_up_names(sup, tmp_path):
    paths = sup.http.get("/openapi.json").json()["paths"]
    operations = {f"{method.upper()} {path}" for path in paths for method in paths[path]}
    # A trial's reply stays open for as long as its client does.
    assert fuzz(sup, tmp_path, "--exclude-path=/v1/trials") == operations - {"POST /v1/trials"}


@pytest.mark.parametrize(
    "value", [r'"\ud800"', r'"\u0000"', "9" * 5000, "NaN", "[" * 5000 + "]" * 5000], ids=range(5)
)
def test_json_that_schemathesis_cannot_write(sup, value):
    for operation, body in [
        ("POST /v1/tokens", '{"label": @}'),
        ("POST /v1/tokens", '{"label": "x", "agents": [@]}'),
        ("PUT /v1/agents/absent/secrets/KEY", '{"value": @}'),
        ("PATCH /v1/agents/target/config", '{"settings.x": @}'),
        ("PATCH /v1/agents/target/config", '{@: "x"}'),
        ("POST /v1/runs", '{"agent": @, "export": "echo"}'),
        ("POST /v1/runs", '{"agent": "target", "export": @}'),
        ("POST /v1/runs", '{"agent": "target", "export": "echo", "input": {"x": @}}'),
        ("POST /v1/runs", '{"agent": "target", "export": "echo", "metadata": {"x": @}}'),
        ("POST /v1/topics/news", '{"x": @}'),
    ]:
        content, headers = body.replace("@", value), {"content-type": "application/json"}
        reply = sup.http.request(*operation.split(), content=content, headers=headers)
        assert reply.status_code < 500, (operation, body, sup.output())
