import sys

import grpc
import pytest

from tests.support.model_server import Fail
from tests.support.observed import TraceCollector, write_observed_agents
from tests.support.supervisor import EXAMPLES, Supervisor, invocation

TRACE, PARENT = "4b" * 16, "7c" * 8
SAMPLED = f"00-{TRACE}-{PARENT}-01"


def call(sup, export, request_id, input=None, **headers):
    headers["x-request-id"] = request_id
    return sup.http.post(f"/agents/front/exports/{export}", json=input or {}, headers=headers)


def test_a_trace_follows_a_call_to_an_agent_with_no_network_and_to_the_model(sup, collector):
    assert call(sup, "think", "whole", traceparent=SAMPLED).json() == "private reply"
    front, back, chat = spans = collector.wait_for("whole", 3)
    assert [s.name for s in spans] == ["front/think", "back/work", "chat scripted"]
    assert {s.trace for s in spans} == {TRACE}
    assert [s.parent for s in spans] == [PARENT, front.id, front.id]
    assert front.start < back.start < back.end < chat.start < chat.end < front.end
    assert [s.resource["service.name"] for s in spans] == ["par-supervisor", "back", "front"]
    assert back.resource["deployment.environment"] == "test"
    assert back.attributes["par.caller"] == "front"
    assert chat.attributes["gen_ai.usage.input_tokens"] == 11
    assert not any(s.failed for s in spans)
    assert "private" not in repr(spans)
    assert collector.headers["x-collector-key"] == "open-sesame"


def test_failures_are_marked_without_their_messages(sup, collector):
    call(sup, "relay", "broken", {"broken": True})
    front, back = collector.wait_for("broken", 2)
    assert front.failed and back.failed
    assert (front.attributes["par.status"], back.attributes["error.type"]) == (502, "handler_error")
    assert "private" not in repr(back)


def test_each_try_of_a_model_has_a_span(sup, collector, model):
    model.steps.append(Fail(429, retry_after=0))
    call(sup, "think", "retried")
    assert [span.failed for span in collector.wait_for("retried", 4)] == [False, False, True, False]


def test_grpc_and_mcp_continue_the_callers_trace(sup, collector):
    def metadata(request_id):
        return [("traceparent", SAMPLED), ("x-request-id", request_id)]

    with sup.grpc() as stub:
        stub.Invoke(invocation("front", "relay_items"), metadata=metadata("grpc"))
    with grpc.insecure_channel(sup.grpc_target) as channel:
        find = channel.unary_unary("/own.Things/Find")
        find(b"x", metadata=[*metadata("own-grpc"), ("par-agent", "front")])
    sup.http.post(
        "/mcp",
        json={
            "jsonrpc": "2.0",
            "id": 1,
            "method": "tools/call",
            "params": {"name": "front__relay"},
        },
        headers=[*metadata("mcp"), ("accept", "application/json, text/event-stream")],
    )
    for request_id in ("grpc", "own-grpc", "mcp"):
        front, back = collector.wait_for(request_id, 2)
        assert (front.parent, back.parent, back.trace) == (PARENT, front.id, TRACE)


def test_an_own_route_is_given_the_supervisors_span(sup, collector):
    headers = {"x-request-id": "own", "traceparent": SAMPLED}
    seen = sup.http.get("/agents/front/things/1", headers=headers).json()
    front, back = collector.wait_for("own", 2)
    assert seen == [f"00-{TRACE}-{front.id}-01"]
    assert back.parent == front.id


def test_a_run_and_an_a2a_task_continue_the_callers_trace(sup, collector):
    headers = {"traceparent": SAMPLED, "a2a-version": "1.0"}
    run = sup.http.post("/v1/runs", json={"agent": "front", "export": "relay"}, headers=headers)
    message = {"messageId": "1", "role": "ROLE_USER", "parts": [{"data": {}}]}
    asked = {"message": message, "metadata": {"export": "relay"}}
    task = sup.http.post("/agents/front/a2a/message:send", json=asked, headers=headers)
    for run_id in (run.json()["id"], task.json()["task"]["id"]):
        front, back = collector.wait_for(run_id, 2)
        assert (front.parent, back.parent, back.trace) == (PARENT, front.id, TRACE)


def test_a_published_message_continues_its_senders_trace(sup, collector):
    [run_id] = call(sup, "announce", "announced", traceparent=SAMPLED).json()
    [sender], [delivery] = collector.wait_for("announced", 1), collector.wait_for(run_id, 1)
    assert (delivery.trace, delivery.parent) == (TRACE, sender.id)


def test_a_run_with_no_traced_caller_is_a_trace_of_its_own(sup, collector):
    run = sup.http.post("/v1/runs", json={"agent": "front", "export": "relay", "input": {}}).json()
    front, back = collector.wait_for(run["id"], 2)
    assert (front.parent, back.parent, front.attributes["par.route"]) == ("", front.id, "run")


def test_an_unsampled_call_is_left_out_and_a_malformed_parent_ignored(sup, collector):
    call(sup, "relay", "unsampled", traceparent=f"00-{TRACE}-{PARENT}-00")
    assert call(sup, "relay", "malformed", traceparent="00-zz-1").status_code == 200
    assert collector.wait_for("malformed", 2)[0].parent == ""
    assert not collector.of_request("unsampled")


def test_workers_get_neither_the_sdk_nor_the_collectors_key(sup):
    assert sup.result("front", "inside") == {"modules": [], "variables": []}


@pytest.mark.heavy
def test_otlp_over_grpc_is_flushed_at_shutdown(tmp_path):
    with TraceCollector() as collector:
        env = {
            "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": collector.grpc_url,
            "OTEL_EXPORTER_OTLP_PROTOCOL": "grpc",
            "OTEL_BSP_SCHEDULE_DELAY": "600000",
            "OTEL_SERVICE_NAME": "edge",
        }
        agents = write_observed_agents(tmp_path / "agents")
        with Supervisor(tmp_path, "--packages", agents, env=env) as sup:
            call(sup, "relay", "last")
        assert [s.resource["service.name"] for s in collector.of_request("last")] == [
            "edge",
            "back",
        ]


def serve_without(*modules):
    block = f"import sys; sys.modules.update(dict.fromkeys({modules}))"
    return [sys.executable, "-c", f"{block}; from par_supervisor.cli import main; main()"]


@pytest.mark.heavy
def test_when_off_nothing_is_imported(tmp_path, collector):
    env = {"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url, "OTEL_SDK_DISABLED": "true"}
    command = [sys.executable, "-X", "importtime", *serve_without()[1:]]
    with Supervisor(tmp_path, "--packages", EXAMPLES / "hello", env=env, command=command) as sup:
        assert sup.http.get("/agents/hello/openapi.json").status_code == 200
    assert "par_supervisor.gateway.observed" in sup.output()
    for name in ("opentelemetry.sdk", "opentelemetry.exporter", "observability.traces"):
        assert name not in sup.output()


@pytest.mark.heavy
def test_without_the_extra_it_says_so_and_serves(tmp_path, collector):
    env = {"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url}
    with Supervisor(tmp_path, env=env, command=serve_without("opentelemetry.sdk")) as sup:
        assert "pip install 'par-supervisor[otel]'" in sup.output()


@pytest.mark.heavy
def test_an_unknown_exporter_is_refused(tmp_path):
    refused = pytest.raises(AssertionError, match="exporter 'pigeon' is not installed")
    with refused, Supervisor(tmp_path, env={"OTEL_TRACES_EXPORTER": "pigeon"}):
        pass
