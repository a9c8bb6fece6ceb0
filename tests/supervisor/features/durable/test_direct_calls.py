"""A direct call to a durable export is a run, whichever way it comes."""

import json

import grpc
import pytest

from tests.support.durable import answer, deploy, done, output, waiting
from tests.support.runs import listed, start
from tests.support.supervisor import invocation, read_events


def test_http_answers_with_the_result_even_across_a_crash(sup):
    assert sup.result("shop", "quick", {"n": 2}) == [0, 1]
    assert sup.result("shop", "fan_out")[0] == ["a1", "a2"]
    last = listed(sup, agent="shop", source="call")[-1]
    assert (last["export"], last["attempt"]) == ("fan_out", 3)


def test_http_answers_202_with_the_run_once_it_waits(sup):
    def call():
        return sup.http.post("/agents/shop/exports/refund", headers={"idempotency-key": "order-7"})

    reply = call()
    run = reply.json()
    assert (reply.status_code, run["waiting_for"]["schema"]) == (202, {"type": "boolean"})
    assert reply.headers["location"] == f"/v1/runs/{run['id']}"
    answer(sup, run["id"], True).raise_for_status()
    assert call().json()["paid"] is True
    assert done(sup, run["id"]) == ["look-up", "paid"]


def test_bad_input_is_refused_as_for_any_export(sup):
    assert sup.call("shop", "nap", {"seconds": "long"}).json()["error"]["code"] == "invalid_input"
    assert sup.http.post("/agents/shop/exports/nap", content="{").status_code == 400
    deploy(sup, "closed")
    sup.act("closed", "stop")
    assert sup.call("closed", "quick").status_code == 503
    assert listed(sup, agent="closed") == []


def test_a_generator_streams_until_it_waits(sup):
    assert sup.stream("shop", "story") == [0, 1]
    *items, (last, data) = read_events(sup.call("shop", "story", {"ask": True}).text.split("\n"))
    assert ([item for _, item in items], last) == ([0, 1], "error")
    assert data["error"]["details"]["waiting_for"]["name"] == "more"


def test_grpc_gets_the_result_or_an_error_that_names_the_run(sup):
    with sup.grpc() as stub:
        assert json.loads(stub.Invoke(invocation("shop", "quick")).output_json) == [0]
        with pytest.raises(grpc.RpcError, match=r"runs show run_\w+"):
            stub.Invoke(invocation("shop", "refund"))


def test_another_agent_gets_the_same(sup):
    deploy(sup, "bank")
    assert sup.result("shop", "plain_relay", {"agent": "bank", "export": "quick"}) == [0]
    unfinished = sup.result("shop", "plain_relay", {"agent": "bank", "export": "refund"})
    assert unfinished["code"] == "run_unfinished"
    run = waiting(sup, unfinished["details"]["id"])["id"]
    input = {"agent": "bank", "export": "story", "input": {}}
    assert output(sup, start(sup, "shop", "listen", input)) == ["0", "1"]

    # The run needs its caller's right for as long as it lasts.
    deploy(sup, "teller", calls=["bank"])
    other = sup.result("teller", "plain_relay", {"agent": "bank", "export": "refund"})["details"]
    sup.configure("teller", {"calls": "none"})
    assert answer(sup, other["id"], True).json()["error"]["code"] == "call_not_allowed"
    assert answer(sup, run, True).status_code == 200


def test_durable_runs_leaves_direct_calls_plain(sup):
    assert sup.result("shop", "either") is None
    assert output(sup, start(sup, "shop", "either")) == "step"
