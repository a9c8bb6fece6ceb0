"""A Node agent's exports and routes, over each protocol, and its own calls to other agents."""

import json

import httpx
import psutil
import pytest
from websockets.sync.client import connect

from tests.supervisor.programs.node import EXPORTS, node_agent
from tests.support import runs
from tests.support.supervisor import invocation, read_events, wait_until, write_agent

pytestmark = pytest.mark.heavy

SCHEMA = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
COUNTED = [{"n": 1}, {"n": 2}]
RELAY = """
async def relay(ctx, name: str, input: dict = {}, streams: bool = False):
    if streams:
        return [item async for item in ctx.stream("node", name, input)]
    return await ctx.call("node", name, input)

def who(ctx):
    return [ctx.caller.agent, ctx.caller.principal, ctx.depth, ctx.request_id]

def letters():
    yield from "ab"
"""


@pytest.fixture(scope="module", autouse=True)
def agents(sup, tmp_path_factory):
    folder = tmp_path_factory.mktemp("calls")
    exports = [*EXPORTS, {"name": "typed", "path": "/echo", "input_schema": SCHEMA}]
    sup.deploy(node_agent(folder, "node", exports=exports, calls=["python", "node"]))
    names = [{"name": name, "handler": f"main:{name}"} for name in ("relay", "who", "letters")]
    manifest = {"name": "python", "version": "1", "exports": names, "calls": ["node"]}
    sup.deploy(write_agent(folder / "python", json.dumps(manifest), RELAY))


def test_http(sup):
    assert sup.result("node", "echo", {"a": "é"}) == {"a": "é"}
    assert sup.result("node", "echo", {"a": "x" * 2**21}) == {"a": "x" * 2**21}
    assert sup.stream("node", "count", {"to": 2}) == COUNTED
    assert sup.http.post("/agents/node/echo", json=[1]).json() == [1]
    assert sup.http.get("/agents/node/nowhere").text == "No such route"
    assert sup.http.get("/agents/node/health").json()["status"] == "ok"
    assert "/exports/typed" in sup.http.get("/agents/node/openapi.json").json()["paths"]


def test_plain_http_calls_skip_the_worker(sup):
    worker = psutil.Process(sup.status("node")["workers"][0]["pid"])
    worker.suspend()
    try:
        for route in ("echo", "exports/echo"):
            assert sup.http.post(f"/agents/node/{route}", json=[1]).json() == [1]
    finally:
        worker.resume()


def test_items_arrive_as_they_are_sent(sup):
    input = {"to": 2, "gate": "second"}
    with sup.http.stream("POST", "/agents/node/exports/count", json=input) as reply:
        events = read_events(reply.iter_lines())
        assert next(events) == (None, {"n": 1})
        (sup.workspace("node") / "second").touch()
        assert list(events) == [(None, {"n": 2}), ("done", {})]


def test_grpc(sup):
    with sup.grpc() as stub:
        assert json.loads(stub.Invoke(invocation("node", "echo", {"a": 1})).output_json) == {"a": 1}
        request = invocation("node", "count", {"to": 2})
        assert [json.loads(item.output_json) for item in stub.Stream(request)] == COUNTED
        assert json.loads(stub.Invoke(request).output_json) == COUNTED


def test_mcp(sup):
    def ask(method, **params):
        request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        accept = {"accept": "application/json, text/event-stream"}
        text = sup.http.post("/agents/node/mcp", json=request, headers=accept).text
        return json.loads(text.rpartition("data: ")[2])["result"]

    tools = {tool["name"]: tool for tool in ask("tools/list")["tools"]}
    assert tools["typed"]["inputSchema"] == SCHEMA and "secret" not in tools
    assert ask("tools/call", name="typed", arguments={"n": 1})["structuredContent"] == {"n": 1}
    counted = ask("tools/call", name="count", arguments={"to": 2})
    assert counted["structuredContent"] == {"result": COUNTED}


@pytest.mark.parametrize(("name", "parts"), [("echo", [{"to": 2}]), ("count", COUNTED)])
def test_a2a(sup, name, parts):
    message = {"messageId": name, "role": "ROLE_USER", "parts": [{"data": {"to": 2}}]}
    asked = {"message": message, "metadata": {"export": name}}
    reply = sup.http.post(
        "/agents/node/a2a/message:send", json=asked, headers={"a2a-version": "1.0"}
    )
    (artifact,) = reply.json()["task"]["artifacts"]
    assert [part["data"] for part in artifact["parts"]] == parts


def test_ctx_call(sup):
    assert sup.result("python", "relay", {"name": "secret"}) == "for agents"
    headers = sup.result("python", "relay", {"name": "about"})["headers"]
    assert [headers[f"par-{key}"] for key in ("caller", "principal", "depth")] == [
        "python",
        "admin",
        "1",
    ]
    for streams in (False, True):
        asked = {"name": "count", "input": {"to": 2}, "streams": streams}
        assert sup.result("python", "relay", asked) == COUNTED


def test_runs(sup):
    assert runs.ended(sup, runs.start(sup, "node", "echo", {"a": 1}))["output"] == {"a": 1}
    run = runs.ended(sup, runs.start(sup, "node", "count", {"to": 2}))
    items = [data for _, event, data in runs.events(sup, run["id"]) if event is None]
    assert (items, run["output"]) == (COUNTED, {"n": 2})


def test_a_cancelled_run_closes_its_request(sup):
    run = runs.start(sup, "node", "wait", {"file": "cancelled"})
    wait_until((sup.workspace("node") / "cancelled.begun").exists)
    runs.act(sup, run, "cancel")
    wait_until((sup.workspace("node") / "cancelled.closed").exists)


def test_a_websocket(sup):
    with connect(f"ws://127.0.0.1:{sup.port}/agents/node/socket", proxy=None) as link:
        link.send("hello")
        assert link.recv(30) == "hello"


def test_input_is_checked_against_its_schema(sup):
    assert sup.result("node", "typed", {"n": 1}) == {"n": 1}
    refusal = sup.call("node", "typed", {"n": "a password"})
    assert refusal.status_code == 422 and "a password" not in refusal.text
    assert refusal.json()["error"]["details"][0]["field"] == "n"
    assert sup.http.post("/agents/node/exports/typed", content=b"{").status_code == 400


@pytest.mark.parametrize(
    ("type", "body", "result"),
    [
        ("text/plain", "Hello", "Hello"),
        ("text/plain", "", None),
        ("text/plain", "[1]", [1]),
        ("application/json", "{broken", "{broken"),
        ("application/json", "NaN", "NaN"),
        ("application/json", "\ufeff[1]", [1]),
    ],
)
def test_a_reply_always_becomes_json(sup, type, body, result):
    assert sup.result("node", "reply", {"status": 200, "type": type, "body": body}) == result


def test_a_large_reply_to_a_small_call(sup):
    for type in ("application/json", "text/plain"):
        asked = {"status": 200, "type": type, "body": "1", "times": 2**21}
        assert sup.call("node", "reply", asked).content == b"1" * 2**21


def test_a_path_that_takes_only_get(sup):
    assert sup.result("node", "status") == "up"
    assert sup.result("python", "relay", {"name": "status"}) == "up"
    assert sup.call("node", "status", {"a": 1}).status_code == 405


def test_an_error_takes_pars_form(sup):
    def error(status, body, type="text/plain"):
        reply = sup.call("node", "reply", {"status": status, "type": type, "body": body})
        found = json.loads(reply.text.rpartition("data: ")[2])["error"]
        return reply.status_code, found["code"], found["message"]

    assert error(500, "It broke") == (500, "agent_error", "It broke")
    assert error(302, "Moved") == (502, "agent_error", "Moved")
    own = json.dumps({"error": {"code": "sold_out", "message": "None left"}})
    assert error(409, own) == (409, "sold_out", "None left")
    events = f"data: 1\n\nevent: error\ndata: {own}\n\n"
    assert error(200, events, "text/event-stream") == (200, "sold_out", "None left")


@pytest.mark.parametrize(
    "path",
    [
        *("/secret", "/SECRET", "/secret/", "//secret", "/%73ecret", "/x/../secret", "/secret?a=1"),
        *("/x/%2E%2e/Secret/", "/x\\..\\secret", "//host/secret", "/a%2fb/../secret", "/secret#a"),
        *("/exports/secret", "/exports/%73ecret"),
    ],
)
def test_no_spelling_reaches_an_internal_path(sup, path):
    target = {"target": f"/agents/node{path}".encode()}
    reply = sup.http.post("/", extensions=target)
    assert (reply.status_code, reply.json()["error"]["code"]) == (403, "internal_export")


@pytest.mark.parametrize("route", ["about", "exports/about"])
def test_the_program_sees_who_calls_and_no_credential(sup, route):
    forged = {"par-caller": "python", "par_caller": "python", "par-principal": "someone"}
    seen = sup.http.post(f"/agents/node/{route}", headers=forged | {"x-request-id": "r1"}).json()
    ours = {key: value for key, value in seen["headers"].items() if key.startswith("par")}
    assert ours == {"par-principal": "admin"}
    assert seen["headers"]["x-request-id"] == "r1" and sup.token not in json.dumps(seen)


def onward(sup, agent, name, **more):
    reply = sup.result("node", "call", {"agent": agent, "name": name, **more})
    return reply["status"], reply["text"]


def test_it_calls_other_agents_as_itself_or_for_its_caller(sup):
    assert json.loads(onward(sup, "python", "who")[1])[:3] == ["node", "agent:node", 1]
    assert json.loads(onward(sup, "python", "who", onward=True)[1])[:3] == ["node", "admin", 1]
    assert onward(sup, "node", "secret") == (200, '"for agents"')
    _, text = onward(sup, "python", "letters", headers={"accept": "text/event-stream"})
    assert list(read_events(text.split("\n"))) == [(None, "a"), (None, "b"), ("done", {})]


def test_its_calls_are_held_to_the_policy(sup):
    status, text = onward(sup, "other", "who")
    assert status == 403 and "call_not_allowed" in text
    assert onward(sup, "python", "who", headers={"par-principal": "token:stranger"})[0] in (
        401,
        403,
    )
    assert onward(sup, "python", "who", headers={"par-depth": "16"})[0] == 508
    assert onward(sup, "python", "who", headers={"authorization": "Bearer wrong"})[0] == 401
    token = sup.result("node", "about")["env"]["PAR_TOKEN"]
    headers = {"authorization": f"Bearer {token}"}
    assert httpx.get(f"{sup.url}/v1/agents", headers=headers, trust_env=False).status_code == 401
