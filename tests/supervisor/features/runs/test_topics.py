import pytest

from tests.support.runs import (
    act,
    bearer,
    deploy,
    ended,
    get,
    listed,
    notes,
    open_gate,
    start,
    states,
)
from tests.support.supervisor import wait_until


@pytest.fixture(scope="module", autouse=True)
def subscribers(sup):
    def following(**exports):
        return [{"topic": topic, "export": export} for topic, export in exports.items()]

    first = following(news="receive", solo="receive", who="whoami", inner="hidden", loop="loop")
    deploy(sup, "first", subscriptions=first)
    deploy(sup, "second", subscriptions=following(news="receive"), calls=["first"])


def publish(sup, topic, message=None, headers=None):
    reply = sup.http.post(f"/v1/topics/{topic}", json=message, headers=headers)
    assert reply.status_code == 202, reply.text
    return [run["id"] for run in reply.json()["runs"]]


def test_each_subscriber_gets_every_message_in_order_one_at_a_time(sup):
    sup.act("second", "stop")
    sent = [publish(sup, "news", {"log": "order", "n": n}) for n in range(15)]
    in_order = [f"{edge} {n}" for n in range(15) for edge in ("begin", "end")]
    ended(sup, sent[-1][0])
    assert notes(sup, "first", "order") == in_order
    sup.act("second", "start")
    run = ended(sup, sent[-1][1])
    assert notes(sup, "second", "order") == in_order
    assert (run["source"], run["metadata"]["topic"]) == ("topic", "news")


def test_a_waiting_delivery_holds_up_only_its_own_topic(sup):
    (held,) = publish(sup, "solo", {"log": "held", "n": 0, "gate": "held"})
    (behind,) = publish(sup, "solo", {"log": "held", "n": 1})
    assert ended(sup, publish(sup, "who")[0])["state"] == "succeeded"
    assert get(sup, behind)["state"] == "queued"
    open_gate(sup, "first", "held")
    assert [ended(sup, run_id)["state"] for run_id in (held, behind)] == ["succeeded"] * 2


def test_retries_are_bounded_keep_the_order_and_leave_a_failure_visible(sup):
    flaky, hopeless, fine = (
        publish(sup, "solo", {"log": "retries", "n": n, "failures": failures})[0]
        for n, failures in enumerate([1, 3, 0])
    )
    ended(sup, fine)
    began = [line[-1] for line in notes(sup, "first", "retries") if "begin" in line]
    assert "".join(began) == "001112"
    assert states(sup, flaky) == ["queued", "running", "queued", "running", "succeeded"]
    (failed,) = listed(sup, agent="first", state="failed", limit=1)
    assert (failed["id"], failed["attempt"]) == (hopeless, 3)
    assert "not yet" in failed["error"]["message"]
    act(sup, hopeless, "resume")
    assert ended(sup, hopeless)["state"] == "succeeded"


def test_invalid_input_is_not_retried(sup):
    run = ended(sup, publish(sup, "solo", {"wrong": True})[0])
    assert (run["error"]["code"], run["attempt"]) == ("invalid_input", 1)


def test_bad_messages_are_refused_and_one_with_no_subscriber_makes_no_run(sup):
    assert publish(sup, "silence") == []
    assert sup.http.post("/v1/topics/news", content="{oops").status_code == 400
    assert sup.http.post("/v1/topics/no spaces").status_code == 422
    assert sup.http.post("/v1/topics/news", headers={"authorization": ""}).status_code == 401


def test_an_idempotency_key_publishes_once(sup):
    key, message = {"idempotency-key": "once"}, {"log": "once", "n": 1}
    first = publish(sup, "news", message, key)
    assert len(first) == 2 and publish(sup, "news", message, key) == first
    assert sup.http.post("/v1/topics/solo", json=message, headers=key).status_code == 422


def test_a_scoped_token_publishes_only_where_it_may_call_every_subscriber(sup):
    token = sup.create_token("for-first", ["first"])
    for topic in ("news", "inner"):
        assert sup.http.post(f"/v1/topics/{topic}", headers=bearer(token)).status_code == 403
    assert listed(sup, token) == []
    assert publish(sup, "who", headers=bearer(token)) == [r["id"] for r in listed(sup, token)]


def test_ctx_publish_carries_the_caller_but_shows_it_nothing_out_of_scope(sup):
    token = sup.create_token("for-second", ["second"])
    (run_id,) = sup.result("second", "publish", {"topic": "inner", "message": {}}, token)
    run = ended(sup, run_id)
    assert (run["output"]["agent"], run["output"]["principal"]) == ("second", run["principal"])
    assert run["principal"].startswith("token:")
    assert listed(sup, token) == []
    assert sup.http.get(f"/v1/runs/{run_id}", headers=bearer(token)).status_code == 404


def test_without_calls_an_agent_reaches_only_what_any_local_process_can(sup):
    assert sup.result("worker", "publish", {"topic": "who", "message": {}})
    refused = sup.call("worker", "publish", {"topic": "inner", "message": {}})
    assert (refused.status_code, refused.json()["error"]["code"]) == (403, "call_not_allowed")


def test_a_publish_cycle_ends_at_the_depth_limit(sup):
    start(sup, "first", "loop")

    def chain():
        runs = [run for run in listed(sup, agent="first") if run["export"] == "loop"]
        return runs[-1]["state"] == "failed" and runs

    runs = wait_until(chain)
    assert (len(runs), runs[-1]["error"]["code"]) == (5, "call_depth_exceeded")
