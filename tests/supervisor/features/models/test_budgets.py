"""Budgets at the gateway, and whom a request is booked to."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import anthropic
import openai
import pytest

from par_supervisor.features.models import records
from par_supervisor.store.database import open_database
from tests.support.gateway import HI, GatewayUser, counted, write_user
from tests.support.model_server import Fail, Say
from tests.support.supervisor import wait_until

pytestmark = pytest.mark.heavy


def greedy(request):
    """Writes all that it may."""
    limit = request.max_tokens or request.body["max_output_tokens"]
    return Say("x", usage=(5, limit * request.body.get("n", 1)), delay=0.02)


def finished_run(sup, agent, export, input):
    run = sup.http.post("/v1/runs", json={"agent": agent, "export": export, "input": input}).json()
    path = f"/v1/runs/{run['id']}"
    return wait_until(lambda: (run := sup.http.get(path).json())["finished_at"] and run)


def test_a_spent_budget_is_refused_once_in_each_providers_shape(sup, deploy, model):
    user = deploy("budget: {tokens_per_day: 100}")
    model.script(Say("x", usage=(40, 60)))
    assert user.chat().status_code == 200
    with (
        openai.OpenAI(base_url=user.url, api_key=user.key) as client,
        pytest.raises(openai.RateLimitError, match=r"Raise budget\.tokens_per_day") as caught,
    ):
        client.chat.completions.create(model="scripted", messages=HI)
    assert caught.value.code == "insufficient_quota"
    with (
        anthropic.Anthropic(base_url=user.url.removesuffix("/v1"), api_key=user.key) as client,
        pytest.raises(anthropic.RateLimitError, match="has 0 left") as caught,
    ):
        client.messages.create(model="claude", messages=HI, max_tokens=9)
    assert caught.value.body["type"] == "error"
    error = sup.call(user.name, "ask").json()["error"]
    assert error["details"] == {"budget": "tokens_per_day", "limit": 100, "left": 0}
    assert [call["status"] for call in user.calls()] == [429, 429, 429, 200]
    assert len(model.requests) == 1


@pytest.fixture(scope="module")
def thrifty(deploy):
    return deploy("budget: {tokens_per_run: 300}")


@pytest.mark.parametrize(
    ("path", "fields"),
    [
        ("/chat/completions", {}),
        ("/chat/completions", {"max_tokens": 5000, "n": 4}),
        ("/chat/completions", {"max_completion_tokens": 5000}),
        ("/chat/completions", {"max_output_tokens": 1}),
        ("/responses", {}),
        ("/messages", {"max_tokens": 5000, "stream": True}),
    ],
)
def test_no_option_takes_a_request_past_the_budget(thrifty, model, path, fields):
    model.script(greedy)
    assert thrifty.chat(path, **fields).status_code == 200
    assert 250 < sum(counted(model)) <= 300


def test_a_limit_that_the_gateway_added_is_adapted_to_the_server(deploy, model):
    user = deploy("budget: {tokens_per_day: 100000}")
    renamed = Fail(400, code="unsupported_parameter", param="max_tokens")
    model.script(renamed, Fail(400, "too many tokens"), "ok", Fail(400, "too many tokens"))
    assert user.chat().status_code == 200
    assert [request.max_tokens for request in model.requests] == [16_384, 16_384, 4096]
    assert "max_tokens" not in model.requests[2].body
    assert user.chat(max_tokens=9000).status_code == 400  # The client's own is not changed.


def test_an_image_is_not_estimated_by_its_size(deploy, model):
    user = deploy("budget: {tokens_per_run: 3000}")
    model.script("ok")
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A" * 500_000}}
    assert user.chat(messages=[{"role": "user", "content": [image]}]).status_code == 200
    assert user.chat(messages=[{"role": "user", "content": "A" * 500_000}]).status_code == 429


def test_fifty_parallel_requests_on_two_replicas_stay_within_the_budget(sup, deploy, model):
    user = deploy("replicas: 2\nbudget: {tokens_per_day: 1500}")
    model.script(default=greedy)
    asked = {"fields": {"max_tokens": 95}, "own_key": True}
    with ThreadPoolExecutor(50) as pool:
        results = list(pool.map(lambda _: sup.result(user.name, "post", asked), range(50)))
    assert len({result["pid"] for result in results}) == 2
    assert {result["statuses"][0] for result in results} == {200, 429}
    # The documented bound: no prompt here is longer than its estimate, so nothing may pass.
    assert 1400 < sum(counted(model)) <= 1500
    assert (user.tokens(), user.today()["held_tokens"]) == (counted(model), 0)


def test_a_budget_in_money(sup, deploy, model):
    user = deploy("budget: {cost_per_day: 0.50}")
    model.script(default=greedy)
    assert [user.chat().status_code for _ in range(2)] == [200, 429]
    assert 0.45 < user.today()["cost"] <= 0.5
    refused = user.chat(model="unpriced").json()["error"]
    assert refused["code"] == "model_not_priced" and "MODEL_PRICES" in refused["message"]
    status = sup.configure(user.name, {"environment.MODEL_NAME": "unpriced"})
    assert any("unpriced is refused until it has a price" in it for it in status["warnings"])


def test_a_small_amount_of_money_is_shown_with_no_exponent(deploy):
    cheap = {"environment.MODEL_PRICES": "scripted=0/2"}
    refused = deploy("budget: {cost_per_day: 0.000001}", cheap).chat().json()["error"]["message"]
    assert "costs at least 0.000002," in refused and "of 0.000001 has 0.000001 left" in refused


def test_a_calls_key_counts_toward_that_call_alone(sup, thrifty, model):
    model.script(default=Say("x", usage=(100, 50)))
    for _ in range(2):
        assert sup.result(thrifty.name, "post", {"times": 3})["statuses"] == [200, 200, 429]
    call = thrifty.calls()[0]
    assert (call["principal"], call["run"]) == ("admin", None) and call["request_id"]


@pytest.mark.parametrize("callee_model", ["gateway", "true"])
def test_a_run_shows_what_its_callees_spent(sup, deploy, model, callee_model):
    callee = deploy(model=callee_model)
    callee, export = (callee, "ask") if callee_model == "true" else (callee.name, "post")
    user = deploy(f"calls: [{callee}]")
    model.script(Say("x", usage=(10, 1)), Say("x", usage=(200, 20)), default="x")
    run = finished_run(sup, user.name, "relay", {"agent": callee, "export": export})
    assert run["usage"] == {"input_tokens": 210, "output_tokens": 21, "cost": pytest.approx(0.252)}
    # Another principal's call is not booked to the run, whatever id it sends.
    token = sup.create_token(f"other-{callee}")
    headers = {"authorization": f"Bearer {token}", "x-request-id": run["id"]}
    given = {"agent": callee, "export": export}
    assert sup.http.post(
        f"/agents/{user.name}/exports/relay", json=given, headers=headers
    ).is_success
    calls = sup.http.get("/v1/model-calls", params={"run": run["id"]}).json()["calls"]
    assert [call["agent"] for call in calls] == [callee, user.name]
    for path in ("/v1/model-calls", "/v1/usage"):
        assert sup.http.get(path, headers=headers).status_code == 403


def test_usage_says_who_spent_what(sup, deploy, model):
    user = deploy()
    model.script(default=Say("x", usage=(1200, 30), cached=(1000, 0)))
    user.chat()
    user.chat("/messages")
    sup.result(user.name, "post", token=sup.create_token("ada"))
    lines = [line.split() for line in sup.cli("usage", user.name).stdout.splitlines()]
    assert lines[:4] == [
        ["AGENT", "MODEL", "REQUESTS", "INPUT", "CACHED", "OUTPUT", "COST"],
        [user.name, "claude", "1", "1,200", "1,000", "30", "0.3600"],
        [user.name, "scripted", "2", "2,400", "2,000", "60", "0.7200"],
        ["Total", "3", "3,600", "3,000", "90", "1.0800"],
    ]
    assert "token:ada" in sup.cli("usage", user.name, "--by", "principal").stdout
    sup.http.delete(f"/v1/agents/{user.name}")
    assert user.calls() == [] and user.name not in sup.http.get("/v1/usage").text


def test_prompts_are_kept_only_on_request(sup, deploy, model):
    user = deploy()
    model.script(default="a private reply")
    user.chat(messages=[{"role": "user", "content": "an unrecorded prompt"}])
    assert "request" not in user.calls()[0]
    assert not any(b"unrecorded" in file.read_bytes() for file in sup.data_dir.glob("par.db*"))
    sup.configure(user.name, {"record_prompts": "true"})
    user = GatewayUser(sup, user.name)
    user.chat()
    user.chat(stream=True)
    streamed, whole, _ = user.calls()
    assert (streamed["request"]["messages"], streamed["reply"]) == (HI, "a private reply")
    assert whole["reply"]["choices"][0]["message"]["content"] == "a private reply"
    first = sup.http.get("/v1/model-calls", params={"agent": user.name, "limit": 2}).json()
    rest = sup.http.get("/v1/model-calls", params={"agent": user.name, "before": first["next"]})
    assert (len(first["calls"]), len(rest.json()["calls"]), rest.json()["next"]) == (2, 1, None)


def test_each_agents_record_is_bounded(tmp_path):
    def call(agent):
        facts = agent, "1", "chat", "m", "", 200, None, 0, 0, None, None, None, False, 1, 1, 0, None
        return records.ModelCall(*facts), b'{"request": "%s"}' % (b"x" * 85)

    with closing(open_database(tmp_path / "par.db")) as db:
        records.Records(20, 500).add(db, [call("quiet"), *[call("busy")] * 100])
        busy, quiet = (
            json.loads(records.page(db, it, None, None, 99))["calls"] for it in ("busy", "quiet")
        )
    assert [each["id"] for each in busy] == list(range(101, 81, -1))
    assert ["request" in each for each in busy] == [True] * 5 + [False] * 15
    assert "request" in quiet[0]


def test_deploy_warns_where_a_budget_cannot_bind(sup, tmp_path):
    folder = write_user(tmp_path, "unbound", "budget: {tokens_per_day: 9}", model="true")
    assert "config set unbound model=gateway" in sup.cli("deploy", folder).stderr
    status = sup.configure("unbound", {"model": "gateway"})
    assert status["permissions"]["model"] == "gateway"
    assert not any("budget" in warning for warning in status["warnings"])
