import contextlib
import time
from http.client import HTTPConnection

import grpc
import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support.supervisor import invocation, wait_until, write_agent


def samples(sup, token=None):
    reply = sup.http.get("/metrics", headers={"authorization": f"Bearer {token or sup.token}"})
    assert reply.status_code == 200, reply.text
    return [s for family in text_string_to_metric_families(reply.text) for s in family.samples]


def total(sup, name, **labels):
    return sum(
        s.value for s in samples(sup) if s.name == name and labels.items() <= s.labels.items()
    )


@contextlib.contextmanager
def counted(sup, count=1, *, agent="front", **labels):
    before = total(sup, "par_calls_total", agent=agent, **labels)
    yield
    wait_until(
        lambda: total(sup, "par_calls_total", agent=agent, **labels) == before + count,
        message=lambda: [s for s in samples(sup) if s.name == "par_calls_total"],
    )


def test_metrics_and_activity_need_a_token_even_in_open_mode(sup):
    for path in ("/metrics", "/v1/activity"):
        assert httpx.get(sup.url + path, trust_env=False).status_code == 401
        assert sup.http.get(path, headers={"authorization": "Bearer wrong"}).status_code == 401


def test_a_scoped_token_sees_only_its_agents(sup):
    token = sup.create_token("scraper", ["back"])
    assert {s.labels["agent"] for s in samples(sup, token) if "agent" in s.labels} == {"back"}
    reply = sup.http.get("/v1/activity", headers={"authorization": f"Bearer {token}"})
    assert reply.status_code == 403


@pytest.mark.parametrize(
    ("export", "input", "status"),
    [
        ("echo", {}, "200"),
        ("echo", {"n": "x"}, "422"),
        ("fail", {}, "500"),
        ("items", {}, "200"),
        ("items", {"broken": True}, "500"),
    ],
)
def test_http_calls_are_counted_by_how_they_ended(sup, export, input, status):
    with counted(sup, export=export, route="http", status=status):
        sup.call("front", export, input)


def test_a_caller_that_leaves_is_not_an_error(sup):
    errors = sup.http.get("/v1/activity").json()["agents"]["front"]["errors"]
    caller = contextlib.closing(HTTPConnection("127.0.0.1", sup.port))
    with counted(sup, export="wait", status="499"), caller as connection:
        connection.request("POST", "/agents/front/exports/wait", '{"seconds": 600}')
        wait_until(lambda: total(sup, "par_calls_in_flight", agent="front"))
    assert sup.http.get("/v1/activity").json()["agents"]["front"]["errors"] == errors


def test_grpc_calls_are_counted(sup):
    with counted(sup, export="echo", route="grpc", status="200"), sup.grpc() as stub:
        stub.Invoke(invocation("front", "echo"))
    with grpc.insecure_channel(sup.grpc_target) as channel:
        find, routed = channel.unary_unary("/own.Things/Find"), [("par-agent", "front")]
        with counted(sup, export="", route="grpc", status="200"):
            find(b"x", metadata=routed)
        with counted(sup, export="", route="grpc", status="404"), pytest.raises(grpc.RpcError):
            find(b"", metadata=routed)


def test_mcp_and_a2a_calls_are_counted(sup):
    rpc = {"jsonrpc": "2.0", "id": 1}
    with counted(sup, export="echo", route="mcp", status="200"):
        sup.http.post(
            "/mcp",
            json=rpc | {"method": "tools/call", "params": {"name": "front__echo"}},
            headers={"accept": "application/json, text/event-stream"},
        )
    message = {
        "messageId": "1",
        "role": "ROLE_USER",
        "parts": [{"data": {}}],
        "metadata": {"export": "echo"},
    }
    with counted(sup, export="echo", route="a2a", status="200"):
        sup.http.post(
            "/agents/front/a2a",
            json=rpc | {"method": "SendMessage", "params": {"message": message}},
            headers={"a2a-version": "1.0"},
        )


def test_runs_are_counted(sup):
    failed = {"agent": "front", "state": "failed"}
    before = total(sup, "par_runs_ended_total", **failed)
    with counted(sup, export="fail", route="run", status="500"):
        sup.http.post("/v1/runs", json={"agent": "front", "export": "fail", "input": {}})
    wait_until(lambda: total(sup, "par_runs_ended_total", **failed) == before + 1)
    assert total(sup, "par_runs", **failed) == before + 1


def test_calls_between_agents_are_counted(sup):
    with (
        counted(sup, agent="back", export="work", route="agent", status="500"),
        counted(sup, agent="back", export="items", route="agent", status="200"),
    ):
        sup.call("front", "relay", {"broken": True})
        sup.result("front", "relay_items")
        sup.act("back", "restart")  # What the worker had yet to report goes with its exit.


def test_callers_cannot_add_label_values(sup):
    with counted(sup, 3, export="", route="http", status="404"):
        for number in range(3):
            sup.http.get(f"/agents/front/invented-{number}")
            sup.call("front", f"invented-{number}")
            sup.call(f"invented-{number}", "echo")
            sup.http.get("/agents/front/health")
    assert "invented" not in sup.http.get("/metrics").text


def test_latency_reaches_the_histogram_and_the_activity(sup):
    def read():
        series = {"agent": "front", "export": "wait"}
        buckets = [
            total(sup, "par_call_duration_seconds_bucket", le=le, **series)
            for le in ("0.025", "300.0")
        ]
        return buckets, sup.http.get("/v1/activity").json()

    (quick, any_speed), before = read()
    sup.result("front", "wait", {"seconds": 0.06})
    sup.call("front", "fail")
    buckets, after = read()
    assert buckets == [quick, any_speed + 1]
    old, new = before["agents"]["front"], after["agents"]["front"]
    assert (new["calls"] - old["calls"], new["errors"] - old["errors"]) == (2, 1)
    assert new["seconds"] - old["seconds"] > 0.05
    assert before["time"] < after["time"] <= time.time()


def test_tokens_are_counted(sup):
    def spent():
        return [total(sup, "par_model_tokens_total", direction=d) for d in ("input", "output")]

    given, written = spent()
    sup.result("front", "think")
    assert spent() == [given + 11, written + 7]


def test_counters_outlast_a_crash_and_an_upgrade_and_go_with_the_agent(sup, tmp_path):
    manifest = "name: frail\nversion: 1.0.0\nexports: [{name: %s, handler: 'main:die'}]"
    code = "import os\ndef die():\n    os._exit(1)"
    sup.deploy(write_agent(tmp_path, manifest % "die", code))
    wait_until(lambda: total(sup, "par_memory_bytes", agent="frail") > 2**20)
    assert total(sup, "par_memory_limit_bytes", agent="frail") == 512 * 2**20
    cpu = wait_until(lambda: total(sup, "par_cpu_seconds_total", agent="frail"))
    with counted(sup, agent="frail", status="502"):
        sup.call("frail", "die")
    wait_until(lambda: sup.status("frail")["restarts"])

    sup.deploy(write_agent(tmp_path, manifest % "renamed", code))
    assert sup.status("frail")["restarts"] == 0
    assert total(sup, "par_restarts_total", agent="frail") == 1
    assert total(sup, "par_cpu_seconds_total", agent="frail") >= cpu
    assert total(sup, "par_agent_state", agent="frail", state="running") == 1
    assert total(sup, "par_calls_total", agent="frail", export="die") == 0
    assert sup.http.get("/v1/activity").json()["agents"]["frail"]["calls"] == 1

    sup.http.delete("/v1/agents/frail")
    assert "frail" not in sup.http.get("/metrics").text


def test_a_worker_can_report_only_well_formed_counts_of_its_own_exports(sup, tmp_path):
    code = """
    from par_worker import Context
    from par_wire.counters import Tally

    async def claim(ctx: Context, export: str, status: int):
        counts = {"statuses": {status: 1}, "buckets": Tally().buckets, "seconds": 0}
        await ctx.runtime.link.request("observed", calls={export: counts}, spans=[])
    """
    manifest = "name: boaster\nversion: 1.0.0\nexports: [{name: claim, handler: 'main:claim'}]"
    sup.deploy(write_agent(tmp_path, manifest, code))
    sup.result("boaster", "claim", {"export": "made-up", "status": 200})
    refused = sup.call("boaster", "claim", {"export": "claim", "status": 12345})
    assert refused.json()["error"]["code"] == "invalid_report"
    assert sup.http.get("/v1/activity").json()["agents"]["boaster"]["calls"] == 2
