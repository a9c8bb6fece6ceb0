"""A --manage token looks after its own agents, and gains nothing that an admin did not allow."""

import os
import re
import signal

import pytest
from pydantic import BaseModel

from apkg_tools.manifest import Manifest
from apkg_tools.manifest.grants import Grants
from par_supervisor.auth.allowance import LIMITED, OWN, excesses
from tests.supervisor.auth.delegation_agents import (
    deploy,
    events,
    folder_of,
    make_token,
    new_name,
    routes,
)
from tests.support import runs
from tests.support.runs import bearer
from tests.support.supervisor import Supervisor, package_bytes, wait_until

heavy = pytest.mark.heavy
MB = 2**20


def test_every_key_of_the_manifest_is_classified():
    keys = set()
    for name, field in Manifest.model_fields.items():
        kind = field.annotation
        nested = isinstance(kind, type) and issubclass(kind, BaseModel)
        keys |= {f"{name}.{inner}" for inner in kind.model_fields} if nested else {name}
    assert sorted([*LIMITED, *OWN]) == sorted(keys), "Classify it in auth/allowance.py"
    assert keys.isdisjoint(Grants.model_fields)


def manifest(key, value):
    outer, _, inner = key.partition(".")
    return Manifest(name="one", version="1", **{outer: {inner: value} if inner else value})


def topics(*names):
    return [{"topic": name, "export": "ping"} for name in names]


# The key, what the admin allowed, values within that, and values beyond it.
BOUNDS = [
    ("calls", ["a", "b"], [[], ["b"]], [["c"], ["*"]]),
    ("calls", ["*"], [["a"]], [["https://agent.example"]]),
    (
        "network",
        ["*.a.example"],
        [False, ["x.a.example"]],
        [True, ["x.a.example:22"], ["b.example"]],
    ),
    ("network", False, [], [["a.example"]]),
    ("model", False, [], ["gateway", True]),
    ("model", "gateway", [], [True, False]),
    ("model", True, ["gateway", False], []),
    ("installs", False, [], [True]),
    ("replicas", 2, [1], [3]),
    ("subscriptions", topics("a"), [[]], [topics("a", "b")]),
    ("secrets", ["GIVEN"], [["OWN"]], [["OTHER"]]),
    (
        "environment",
        {"A": "${GIVEN}"},
        [{"B": "${GIVEN} ${OWN} $${TEXT}"}],
        [{"A": "${OWN:-${OTHER}}"}],
    ),
    ("resources.cpu", 0.5, [0.25], [1]),
    ("resources.memory", 64 * MB, [MB], [65 * MB]),
    ("resources.processes", 9, [8], [10]),
    ("resources.open_files", 99, [98], [100]),
    ("resources.file_size", MB, [1], [2 * MB, None]),
    ("budget.tokens_per_run", 9, [8], [10, None]),
    ("budget.tokens_per_day", None, [8], []),
    ("budget.tokens_per_day", 9, [8], [10, None]),
    ("budget.cost_per_run", 1, [0.5], [2, None]),
    ("budget.cost_per_day", 1, [0.5], [2, None]),
    ("budget.include_callees", True, [], [False]),
]


def test_each_limited_key_stays_within_what_was_allowed():
    def found(key, asked, allowed):
        lines = excesses(manifest(key, asked), manifest(key, allowed), ["OWN"])
        return [line.partition(":")[0] for line in lines]

    assert {row[0] for row in BOUNDS} == set(LIMITED)
    for key, allowed, within, beyond in BOUNDS:
        assert [
            found(key, value, allowed) for value in (allowed, *within) if found(key, value, allowed)
        ] == []
        assert [found(key, value, allowed) for value in beyond] == [[key]] * len(beyond)


@pytest.fixture(scope="module")
def sup(tmp_path_factory):
    flags = ("--require-auth", "--pass-env", "PASSED", "--allow-source-builds")
    with Supervisor(tmp_path_factory.mktemp("delegation"), *flags, env={"PASSED": "x"}) as sup:
        deploy(sup, "other").raise_for_status()
        yield sup
    assert "Traceback" not in sup.output(), sup.output()


@pytest.fixture
def managed(sup):
    """An agent that may call `other`, and its manager's token."""
    deploy(sup, name := new_name(), calls=["other"]).raise_for_status()
    yield name, make_token(sup, manage=[name])["token"]
    sup.http.delete(f"/v1/agents/{name}")


def refusal(reply):
    assert reply.status_code == 403, reply.text
    return reply.json()["error"]["message"]


@heavy
def test_a_manager_works_by_command(sup, managed):
    name, _ = managed
    token = sup.cli("token", "create", name, "--manage", name, "--agent", "other").stdout.strip()

    def cli(*arguments):
        done = sup.cli(*arguments, env={"PAR_TOKEN": token})
        assert done.returncode == 0, done.stderr
        return done.stdout

    run_id = runs.start(sup, name, "ping")
    cli("deploy", folder_of(sup, name, "2.0.0"), "--canary", "10")
    assert "2.0.0" in cli("promote", name)
    assert "1.0.0" in cli("rollback", name)
    assert name in (listed := cli("status")) and "other" not in listed
    assert "1.0.0" in cli("logs", name)
    assert "succeeded" in cli("runs", "show", run_id, "--follow")


@heavy
def test_a_manager_gets_only_these_routes_and_only_for_its_own_agent(sup, managed):
    name, token = managed
    allowed = {"", "/logs", "/failures", "/traceback", "/restart", "/rollback", "/promote"}
    for method, route in sorted(routes(sup)):
        if (suffix := route.removeprefix("/v1/agents/{name}")) == route:
            continue
        for agent in (name, "other", "absent"):
            path = re.sub(r"{.*?}", "KEY", route.replace("{name}", agent))
            status = sup.http.request(method, path, json={}, headers=bearer(token)).status_code
            may = agent == name and suffix in allowed and (suffix or method == "GET")
            assert status in ((200, 409, 422) if may else (403,)), (method, path)
    for path in ("audit", "tokens", "usage", "model-calls"):
        refusal(sup.http.get(f"/v1/{path}", headers=bearer(token)))
    for path in ("tokens", "trials", "backup"):
        refusal(sup.http.post(f"/v1/{path}", json={"label": "x"}, headers=bearer(token)))
    for path in ("agents", "overview?whole=other", "activity"):
        seen = sup.http.get(f"/v1/{path}", headers=bearer(token)).raise_for_status().text
        assert name in seen and '"name":"other"' not in seen and '"other":' not in seen
    refusal(sup.http.get("/v1/agents", headers=bearer(make_token(sup)["token"])))


@heavy
def test_a_manager_reads_its_agents_runs_but_does_not_steer_them(sup, managed):
    name, token = managed
    mine, others = runs.start(sup, name, "ask", {"by": "caller"}), runs.start(sup, "other", "ping")
    runs.reaches(sup, mine, "waiting")
    assert [run["id"] for run in runs.listed(sup, token)] == [mine]
    assert [run["id"] for run in runs.listed(sup, token, principal="admin")] == [mine]
    assert runs.listed(sup, token, agent="other") == []
    for part in ("", "/input", "/steps"):
        replies = [
            sup.http.get(f"/v1/runs/{it}{part}", headers=bearer(token)) for it in (mine, others)
        ]
        assert [reply.status_code for reply in replies] == [200, 404]
    for action, body in {"answer": {"value": "x"}, "cancel": {}, "resume": {}, "move": {}}.items():
        refusal(sup.http.post(f"/v1/runs/{mine}/{action}", json=body, headers=bearer(token)))
    assert runs.get(sup, mine)["state"] == "waiting"


@heavy
def test_a_manager_gains_nothing_by_a_package_config_or_a_name(sup, managed):
    name, token = managed
    more = {"calls": ["*"], "model": True, "secrets": ["PASSED"], "resources": {"memory": "1GB"}}
    for query in ({}, {"canary": 10}):
        message = refusal(deploy(sup, name, "2.0.0", token, query, **more))
        assert re.findall(r"^  ([\w.]+):", message, re.M) == [
            "calls",
            "model",
            "secrets",
            "resources.memory",
        ]
        assert "--set" in refusal(deploy(sup, name, "2.0.0", token, query | {"set": "public=/*"}))
    assert "resources.memory: 1GB (allowed: 512MB)" in message
    refusal(deploy(sup, "other", "2.0.0", token))
    refusal(deploy(sup, "brand-new", token=token))
    early = make_token(sup, manage=["brand-new"])["token"]
    assert "first version" in refusal(deploy(sup, "brand-new", token=early))
    assert sup.http.get("/v1/agents/brand-new").status_code == 404
    sup.act(name, "stop")
    assert "stopped" in refusal(sup.http.post(f"/v1/agents/{name}/restart", headers=bearer(token)))
    assert [sup.status(each)["version"] for each in (name, "other")] == ["1.0.0"] * 2
    assert [event["error"] for event in events(sup, agent=name)].count("forbidden") == 5


@heavy
def test_the_limit_is_what_an_admin_last_chose(sup, managed):
    name, token = managed

    def act(action):
        return sup.http.post(f"/v1/agents/{name}/{action}", headers=bearer(token))

    deploy(sup, name, "2.0.0", token).raise_for_status()
    sup.configure(name, {"timeout": "9s"})
    deploy(sup, name, "3.0.0", token, calls=["other"]).raise_for_status()  # As first allowed.
    deploy(sup, name, "4.0.0").raise_for_status()
    assert "calls" in refusal(act("rollback"))
    deploy(sup, name, "5.0.0", query={"canary": 10}, installs=True).raise_for_status()
    assert "installs" in refusal(act("promote"))
    deploy(sup, name, "6.0.0", query={"canary": 10, "set": "timeout=99s"}).raise_for_status()
    assert "config of its own" in refusal(act("promote"))
    assert act("rollback").json()["canary"] is None
    sup.act(name, "rollback")  # To 3.0.0, which an admin has now chosen.
    deploy(sup, name, "7.0.0", token, calls=["other"]).raise_for_status()


@heavy
def test_a_manager_leaves_nothing_that_an_admins_later_change_would_grant(sup, managed):
    name, token = managed
    sup.configure(name, {"installs": "true"})
    assert "installs" in refusal(deploy(sup, name, "2.0.0", token, installs=True))
    environment = {"A": "${LATER:-}", "B": "${WORKSPACE_PATH}"}
    assert '["LATER"]' in refusal(deploy(sup, name, "2.0.0", token, environment=environment))
    for key in ("LATER", "PASSED"):
        sup.http.put(f"/v1/agents/{name}/secrets/{key}", json={"value": "x"}).raise_for_status()
    deploy(sup, name, "2.0.0", token, environment=environment).raise_for_status()
    assert "PASSED" in refusal(deploy(sup, name, "3.0.0", token, secrets=["PASSED"]))


@heavy
def test_a_manager_starts_no_build_that_could_read_the_supervisors_passwords(sup, managed):
    name, token = managed
    assert "passwords" in refusal(deploy(sup, name, "2.0.0", token, dependencies=["six"]))
    folder = folder_of(sup, name, "2.0.0")
    (folder / "pyproject.toml").write_text('[project]\nname = "own"\nversion = "1"\n')
    reply = sup.http.post("/v1/agents", content=package_bytes(folder), headers=bearer(token))
    assert "passwords" in refusal(reply)
    (folder / "pyproject.toml").unlink()
    (folder / "requirements.txt").write_text("six\n")
    reply = sup.http.post("/v1/agents", content=package_bytes(folder), headers=bearer(token))
    assert "passwords" in refusal(reply)


@heavy
def test_pars_own_rollback_allows_a_manager_no_more(sup, managed):
    name, token = managed
    sup.configure(name, {"auto_rollback": "true"})
    (worker,) = deploy(sup, name, "2.0.0").json()["workers"]  # It gives up `calls`.
    os.kill(worker["pid"], signal.SIGKILL)
    wait_until(lambda: sup.status(name)["version"] == "1.0.0")
    assert "calls" in refusal(deploy(sup, name, "3.0.0", token, calls=["other"]))
