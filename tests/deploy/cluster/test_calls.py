"""An agent in one pod calls an agent with two replicas and a schedule."""

import json
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from par_wire import tickets
from par_wire.protos.agent_pb2_grpc import AgentStub
from par_wire.tickets import Caller
from tests.support.supervisor import invocation

pytestmark = pytest.mark.cluster

BACK = """
name: back
version: 1.0.0
exports:
  - {name: who, handler: "main:who", internal: true}
  - {name: count, handler: "main:count"}
  - {name: hold, handler: "main:hold"}
  - {name: refuse, handler: "main:refuse"}
  - {name: tick, handler: "main:tick"}
schedules: [{cron: "* * * * * *", export: tick}]
"""
BACK_CODE = """
import asyncio, socket, time
from par_worker import AgentError, Context

def address():
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        probe.connect(("10.244.0.1", 9000))
        return probe.getsockname()[0]

def note(ctx, file):
    with open(ctx.workspace / file, "a") as lines:
        print(address(), file=lines)

async def who(ctx: Context, padding: str = ""):
    return {
        "pod": address(), "agent": ctx.caller.agent, "principal": ctx.caller.principal,
        "depth": ctx.depth, "remaining": ctx.remaining, "id": ctx.request_id, "padding": padding,
    }

async def count():
    yield 1
    yield 2
    raise AgentError("no_more", "That is all.", 410)

async def hold(ctx: Context, file: str):
    note(ctx, file)
    try:
        await asyncio.sleep(100)
    finally:
        note(ctx, file + ".ended")

def refuse():
    raise AgentError("out_of_stock", "None left.", 409, {"left": 0})

def tick(ctx: Context):
    note(ctx, "ticks")
"""
FRONT = """
name: front
version: 1.0.0
exports:
  - {name: ask, handler: "main:ask"}
  - {name: gather, handler: "main:gather"}
  - {name: look, handler: "main:look"}
  - {name: publish, handler: "main:publish"}
calls: [back, absent]
secrets: [API_KEY]
settings: {style: plain}
"""
FRONT_CODE = """
import os
from par_worker import CallError, Context

async def ask(ctx: Context, export="who", agent="back", input=None, timeout=None):
    try:
        return await ctx.call(agent, export, input, timeout=timeout)
    except CallError as error:
        return {"code": error.code, "status": error.status, "details": error.details}

async def gather(ctx: Context):
    items = []
    try:
        async for item in ctx.stream("back", "count"):
            items.append(item)
    except CallError as error:
        return [*items, error.code]

def look(ctx: Context):
    try:
        keys = open("/run/par/peers.json").read()
    except PermissionError:
        keys = None
    return {"variables": dict(os.environ), "style": ctx.settings["style"], "keys": keys}

async def publish(ctx: Context):
    await ctx.publish("news")
"""


@pytest.fixture(scope="module")
def front(site):
    cluster = site.cluster
    cluster.create("Secret", "keys", stringData={"api": "hunter22"})
    shared = {"accessModes": ["ReadWriteMany"], "resources": {"requests": {"storage": "1Gi"}}}
    cluster.create("PersistentVolumeClaim", "shared", spec=shared)
    back = {"package": site.publish(BACK, BACK_CODE), "replicas": 2}
    cluster.create("Agent", "back", spec=back | {"workspace": {"claimName": "shared"}})
    spec = {
        "package": site.publish(FRONT, FRONT_CODE),
        "secrets": [{"name": "API_KEY", "secretKeyRef": {"name": "keys", "key": "api"}}],
        "config": {"settings.style": "$(API_KEY)"},
    }
    cluster.create("Agent", "front", spec=spec)
    site.wait_for("agents", "front")
    site.wait_for("agents", "back")
    with site.client("front") as client:
        site.wait(lambda: "pod" in ask(client), lambda: ask(client))
        yield client


def ask(front, **input):
    reply = front.post("/agents/front/exports/ask", json=input, headers={"x-request-id": "r-1"})
    assert reply.status_code == 200, reply.text
    return reply.json()


def noted(site, file):
    path = site.kubelet.folder / "claims/shared" / file
    return path.read_text().split() if path.exists() else []


def addresses(site):
    return {pod["status"].get("podIP") for pod in site.pods("back")}


def peers_of(site, name):
    return json.loads(site.secret(f"{name}-peers", "peers.json"))


def knock(site, ticket):
    """Calls a pod of `back` as another pod's supervisor would."""
    target = f"{site.pods('back')[0]['status']['podIP']}:7000"
    with grpc.insecure_channel(target, [("grpc.enable_http_proxy", 0)]) as channel:
        try:
            AgentStub(channel).Invoke(invocation("back", "who"), metadata=[("par-ticket", ticket)])
        except grpc.RpcError as error:
            return error.code().name
    return "OK"


def test_a_call_carries_its_caller_depth_deadline_and_id(front):
    seen = ask(front, timeout=20)
    assert (seen["agent"], seen["principal"], seen["depth"]) == ("front", "admin", 1)
    assert seen["id"] == "r-1"
    assert 10 < seen["remaining"] < 21


def test_calls_are_spread_over_the_replicas_and_spare_the_scheduler(site, front):
    site.wait(lambda: {ask(front)["pod"] for _ in range(6)} == addresses(site))
    assert len(addresses(site)) == 2


def test_streams_errors_and_large_bodies_cross(front):
    assert front.post("/agents/front/exports/gather").json() == [1, 2, "no_more"]
    refusal = {"code": "out_of_stock", "status": 409, "details": {"left": 0}}
    assert ask(front, export="refuse") == refusal
    assert len(ask(front, input={"padding": "x" * 6_000_000})["padding"]) == 6_000_000


def test_a_deadline_cancels_the_handler_in_the_other_pod(site, front):
    assert ask(front, export="hold", input={"file": "late"}, timeout=1)["code"] == "timeout"
    site.wait(lambda: noted(site, "late.ended"), timeout=60)


def test_only_its_calls_are_open_to_an_agent(site, front):
    assert ask(front, agent="front")["code"] == "call_not_allowed"
    assert ask(front, agent="absent")["code"] == "unknown_agent"
    assert peers_of(site, "back")["callees"] == {}
    assert list(peers_of(site, "front")["callees"]) == ["back"]


def test_the_callee_takes_a_ticket_only_in_its_signer_s_name(site, front):
    key = peers_of(site, "front")["callees"]["back"]["key"]
    assert knock(site, tickets.issue(key, Caller("front", "admin"))) == "OK"
    assert knock(site, tickets.issue(key, Caller("other", "admin"))) == "PERMISSION_DENIED"
    assert knock(site, tickets.issue("wrong", Caller("front", "admin"))) == "UNAUTHENTICATED"
    assert knock(site, "") == "PERMISSION_DENIED"


def test_a_worker_gets_its_secret_and_config_and_no_credential(site, front):
    seen = front.post("/agents/front/exports/look").json()
    assert (seen["variables"]["API_KEY"], seen["style"]) == ("hunter22", "$(API_KEY)")
    assert seen["keys"] is None
    for credential in (site.secret("front-token", "token"), "model-key"):
        assert credential not in json.dumps(seen)


def test_the_network_policy_follows_calls(site, front):
    def named(rules, side):
        (rule,) = [each for each in rules if each.get("ports", [{}])[0].get("port") == 7000]
        return rule[side][0]["podSelector"]["matchExpressions"][0]["values"]

    back, caller = (site.cluster.get("networkpolicies", name)["spec"] for name in ("back", "front"))
    assert named(back["ingress"], "from") == ["front"]
    assert named(caller["egress"], "to") == ["back"]
    assert "7000" not in json.dumps([caller["ingress"], back["egress"]])


def test_a_schedule_fires_once_in_all(site, front):
    (scheduler,) = site.pods("back", "scheduler")
    site.wait(lambda: len(noted(site, "ticks")) >= 4)
    assert set(noted(site, "ticks")) == {scheduler["status"]["podIP"]}
    with site.client("back", scheduler) as client:
        slots = [run["metadata"]["slot"] for run in client.get("/v1/runs").json()["runs"]]
    assert len(slots) == len(set(slots)) >= 4


def test_replicas_refuse_what_one_pod_alone_would_know(site, front):
    with site.client("back") as back:
        for reply in (
            back.post("/v1/runs", json={"agent": "back", "export": "tick"}),
            back.get("/v1/runs"),
            back.post("/v1/topics/news", json={}),
            back.post("/v1/tokens", json={"label": "mine"}),
            back.get("/v1/agents/back"),
            front.post("/agents/front/exports/publish"),
        ):
            assert (reply.status_code, reply.json()["error"]["code"]) == (409, "pod_local")
        part = {"data": {}}
        message = {"messageId": "m", "role": "ROLE_USER", "parts": [part]}
        params = {"message": message | {"metadata": {"export": "tick"}}}
        request = {"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": params}
        reply = back.post("/agents/back/a2a", json=request, headers={"a2a-version": "1.0"})
        assert "several pods" in reply.json()["error"]["message"]


def test_a_single_pod_takes_runs_but_no_management(front):
    assert front.post("/v1/runs", json={"agent": "front", "export": "ask"}).status_code == 202
    assert front.post("/v1/agents/front/stop").json()["error"]["code"] == "managed_by_operator"
    assert front.post("/agents/front/exports/ask", headers={"authorization": ""}).status_code == 401


def test_calls_survive_the_loss_of_a_replica_and_none_is_repeated(site, front):
    with ThreadPoolExecutor() as pool:
        held = pool.submit(ask, front, export="hold", input={"file": "held"})
        (lost,) = site.wait(lambda: noted(site, "held"))
        (pod,) = [pod for pod in site.pods("back") if pod["status"]["podIP"] == lost]
        (survivor,) = addresses(site) - {lost}
        site.kubelet.container(pod).send()
        assert held.result()["code"] == "worker_died"
    assert [ask(front).get("pod") for _ in range(20)] == [survivor] * 20
    assert noted(site, "held") == [lost]

    site.cluster.delete("pods", pod["metadata"]["name"])
    site.wait(lambda: ask(front)["pod"] not in (survivor, lost))


def test_a_rolling_upgrade_loses_no_call(site, front):
    before = addresses(site)
    newer = site.publish(BACK.replace("1.0.0", "1.1.0").partition("schedules")[0], BACK_CODE)
    site.cluster.patch("agents", "back", spec={"package": newer})

    def old_pods_are_gone():
        assert [answer for _ in range(3) if "pod" not in (answer := ask(front))] == []
        return not before & {pod["status"].get("podIP") for pod in site.cluster.list("pods")}

    site.wait(old_pods_are_gone)
    assert "1.1.0" in site.wait_for("agents", "back")
    assert site.cluster.get("deployments", "back-scheduler") is None


def test_the_callee_stops_honouring_a_right_that_is_taken_away(site, front):
    ticket = tickets.issue(peers_of(site, "front")["callees"]["back"]["key"], Caller("front", "a"))
    pods = addresses(site)
    site.cluster.patch("agents", "front", spec={"calls": [], "replicas": 0})
    site.wait(lambda: knock(site, ticket) == "PERMISSION_DENIED")
    assert addresses(site) == pods


def test_deleting_leaves_only_the_data(site, front):
    for name in ("front", "back"):
        site.cluster.delete("agents", name)
    for name in ("front", "back"):
        kept = {f"persistentvolumeclaims/{name}-data"}
        site.wait(lambda name=name, kept=kept: site.children(name) == kept)
    assert site.cluster.get("persistentvolumeclaims", "shared")
