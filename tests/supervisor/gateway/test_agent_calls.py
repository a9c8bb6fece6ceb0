"""`ctx.call` and `ctx.stream`."""

import json
import os
import signal

import grpc
import pytest

from par_wire.protos.agent_pb2_grpc import AgentStub
from tests.support.supervisor import invocation, read_events, wait_until


def relay(sup, export, input=None):
    return sup.result("caller", "relay", {"export": export, "input": input})


def test_values_items_and_sync_handlers(sup):
    assert relay(sup, "echo", {"n": 2**53 + 1}) == {"n": 2**53 + 1}
    assert len(relay(sup, "big", {"size": 5 * 2**20})) == 5 * 2**20
    assert sup.stream("caller", "relay_stream", {"export": "count", "input": {"up_to": 3}}) == [
        0,
        1,
        2,
    ]
    assert sup.result("caller", "relay_sync") == [{"a": 1}, [0, 1]]


def test_the_caller_request_id_and_deadline_travel_along(sup):
    metadata = [("authorization", f"Bearer {sup.token}"), ("x-request-id", "chain-7")]
    with sup.grpc() as stub:
        reply = stub.Invoke(invocation("caller", "relay", {"export": "private"}), 60, metadata)
    seen = json.loads(reply.output_json)
    assert (seen["agent"], seen["principal"], seen["request_id"]) == ("caller", "admin", "chain-7")
    assert 30 < seen["remaining"] < 63


def test_the_call_does_not_pass_through_the_proxy(sup):
    with sup.http.stream(
        "POST", "/agents/caller/exports/relay_stream", json={"export": "endless"}
    ) as reply:
        events = read_events(reply.iter_lines())
        next(events)
        assert sup.status("caller")["workers"][0]["in_flight"] == 1
        assert sup.status("functions")["workers"][0]["in_flight"] == 0


@pytest.mark.parametrize(("method", "export"), [("Invoke", "wait"), ("Stream", "endless")])
def test_cancellation_reaches_the_last_agent(sup, method, export):
    wait_until(lambda: sup.result("functions", "live") == 0)
    with grpc.insecure_channel(sup.grpc_target) as channel:
        stub = AgentStub(channel)
        if method == "Invoke":
            call = stub.Invoke.future(invocation("caller", "relay", {"export": export}))
        else:
            call = stub.Stream(invocation("caller", "relay_stream", {"export": export}))
        wait_until(lambda: sup.result("functions", "live") == 1)
        call.cancel()
        wait_until(lambda: sup.result("functions", "live") == 0)


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({"export": "refuse"}, ["out_of_stock", 409, "functions"]),
        ({"export": "big"}, ["invalid_input", 422, "functions"]),
        ({"export": "nothing"}, ["unknown_export", 404, "functions"]),
        ({"export": "endless"}, ["streaming_export", 400, "functions"]),
        ({"export": "wait", "timeout": 0.2}, ["timeout", 504, "functions"]),
        ({"export": "x", "agent": "absent"}, ["unknown_agent", 404, "absent"]),
        ({"export": "greet", "agent": "hello"}, ["call_not_allowed", 403, "hello"]),
    ],
)
def test_a_failure_raises_call_error(sup, given, expected):
    assert sup.result("caller", "caught", given) == expected


def test_an_uncaught_failure_is_a_502_that_names_its_cause(sup):
    reply = sup.call("caller", "relay", {"export": "refuse"})
    error = reply.json()["error"]
    assert (reply.status_code, error["message"]) == (
        502,
        "The call to functions failed: None left.",
    )
    assert (error["details"]["code"], error["details"]["details"]) == ("out_of_stock", {"item": 7})


def test_a_cycle_ends_at_the_depth_limit(sup):
    reply = sup.call("caller", "loop")
    error = reply.json()["error"]
    assert (reply.status_code, error["details"]["code"]) == (502, "call_depth_exceeded")
    assert "depth limit of 16" in error["message"] and len(error["message"]) < 250


def test_the_callee_is_found_again_after_a_restart_and_after_a_crash(sup):
    first = relay(sup, "who")["pid"]
    sup.act("functions", "restart")
    wait_until(lambda: not sup.status("functions")["draining"])
    second = relay(sup, "who")["pid"]
    os.kill(second, signal.SIGKILL)
    wait_until(lambda: sup.status("functions")["restarts"] == 1)
    assert len({first, second, relay(sup, "who")["pid"]}) == 3


def test_a_callee_that_dies_in_mid_call_is_not_called_twice(sup):
    assert sup.result("caller", "caught", {"export": "die"}) == ["worker_died", 502, "functions"]
    assert relay(sup, "live") == 0
    assert (sup.workspace("functions") / "deaths").read_text() == "x"
