"""ctx.model in confined workers, with the day's count in the supervisor."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.model_server import Say, ScriptedModel
from tests.support.supervisor import Supervisor, wait_until, write_agent

MANIFEST = """
name: {name}
version: 1.0.0
exports:
  - {{name: ask, handler: "main:ask"}}
  - {{name: stream, handler: "main:stream"}}
{more}
"""
MAIN = """
from par_worker import Context

HI = [{"role": "user", "content": "Hi"}]

async def ask(ctx: Context, times: int = 1):
    return [(await ctx.model.complete(HI, max_tokens=95)).text for _ in range(times)]

def stream(ctx: Context):
    for chunk in ctx.sync.model.stream(HI):
        yield chunk.text
"""


def greedy(request):
    return Say("x", usage=(5, request.max_tokens), delay=0.05)


@pytest.fixture(scope="module")
def model():
    with ScriptedModel() as server:
        yield server


@pytest.fixture(scope="module")
def sup(model, tmp_path_factory):
    variables = {**model.env, "MODEL_PRICES": "scripted=1000/1000"}
    with Supervisor(tmp_path_factory.mktemp("supervisor"), env=variables) as supervisor:
        yield supervisor


@pytest.fixture
def deploy(sup, tmp_path):
    return lambda name, more: sup.deploy(
        write_agent(tmp_path / name, MANIFEST.format(name=name, more=more), MAIN)
    )


def test_an_agent_that_asked_for_no_model_has_none(sup, deploy):
    deploy("modelless", "")
    response = sup.call("modelless", "ask", {})
    assert (response.status_code, response.json()["error"]["code"]) == (503, "model_not_configured")


def test_a_sync_handler_streams_and_a_broken_stream_ends_in_an_error(sup, deploy, model):
    deploy("streamer", "model: true")
    model.script("in several pieces", Say("the first half", broken=True))
    assert "".join(sup.stream("streamer", "stream", {})) == "in several pieces"
    events = sup.call("streamer", "stream", {}).text
    assert "the fir" in events and "event: error" in events and "model_failed" in events


@pytest.mark.heavy
def test_a_run_has_its_own_budget_and_usage(sup, deploy, model):
    deploy("runner", "model: true\nbudget: {tokens_per_run: 200}")
    model.script(default=greedy)
    assert sup.call("runner", "ask", {"times": 3}).status_code == 429
    run = sup.http.post(
        "/v1/runs", json={"agent": "runner", "export": "ask", "input": {"times": 2}}
    )
    path = f"/v1/runs/{run.json()['id']}"
    wait_until(lambda: sup.http.get(path).json()["state"] == "succeeded")
    usage = sup.http.get(path).json()["usage"]
    assert usage == {"input_tokens": 10, "output_tokens": 190, "cost": pytest.approx(0.2)}


@pytest.mark.heavy
def test_replicas_share_a_days_budget_and_a_restart_keeps_it(sup, deploy, model):
    deploy("spender", "model: true\nreplicas: 2\nbudget: {tokens_per_day: 250}")
    model.script(default=greedy)
    with ThreadPoolExecutor(8) as pool:
        statuses = pool.map(lambda _: sup.call("spender", "ask", {}).status_code, range(8))
    assert sorted(statuses) == [200] * 3 + [429] * 5

    sup.restart()
    wait_until(lambda: sup.status("spender")["state"] == "running")
    assert sup.call("spender", "ask", {}).json()["error"]["code"] == "budget_exceeded"
    today = sup.status("spender")["usage"]["today"]
    assert (today["input_tokens"], today["output_tokens"], today["held_tokens"]) == (15, 235, 0)
    sup.configure("spender", {"budget.tokens_per_day": "400"})
    assert sup.call("spender", "ask", {}).json() == ["x"]


@pytest.mark.heavy
def test_an_agent_can_import_the_providers_sdks_without_declaring_them(sup, tmp_path):
    manifest = "name: undeclared\nversion: 1.0.0\nexports: [{name: names, handler: main:names}]"
    main = "import anthropic, openai\ndef names(): return [openai.__name__, anthropic.__name__]"
    sup.deploy(write_agent(tmp_path, manifest, main))
    assert sup.result("undeclared", "names") == ["openai", "anthropic"]
