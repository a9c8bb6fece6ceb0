import json

import pytest

from tests.support.runs import (
    act,
    bearer,
    begun,
    deploy,
    ended,
    events,
    get,
    listed,
    notes,
    open_gate,
    parse_events,
    reaches,
    start,
    states,
    try_start,
)
from tests.support.supervisor import wait_until


def test_a_run_gives_the_result_of_the_export(sup):
    given = {"big": 2**53 + 1, "text": "é\n"}
    reply = try_start(sup, "worker", "echo", given, metadata={"ticket": 7})
    assert (reply.status_code, reply.json()["state"]) == (202, "queued")
    run = ended(sup, reply.json()["id"])
    assert reply.headers["location"] == f"/v1/runs/{run['id']}"
    assert (run["state"], run["output"], run["error"]) == ("succeeded", given, None)
    assert (run["metadata"], run["source"], run["version"]) == ({"ticket": 7}, "api", "1.0.0")
    assert run["usage"] == {"input_tokens": 0, "output_tokens": 0, "cost": None}
    assert run["created_at"] <= run["started_at"] <= run["finished_at"]
    assert sup.http.get(f"/v1/runs/{run['id']}/input").json() == given
    assert states(sup, run["id"]) == ["queued", "running", "succeeded"]


def test_ctx_run_is_set_only_in_a_run(sup):
    assert sup.result("worker", "whoami")["run"] is None
    run = ended(sup, start(sup, "worker", "whoami"))
    facts = {"run": {"id": run["id"], "attempt": 1}, "agent": None, "principal": "admin"}
    assert run["output"] == facts


def test_a_failure_is_kept_and_not_retried(sup):
    run = ended(sup, start(sup, "worker", "refuse"))
    error = {"code": "no_luck", "message": "Not today.", "status": 409, "details": {"why": 1}}
    assert (run["state"], run["error"], run["attempt"]) == ("failed", error, 1)
    invalid = ended(sup, start(sup, "worker", "count", {"to": "many"}))
    assert (invalid["state"], invalid["error"]["status"]) == ("failed", 422)


@pytest.mark.parametrize(
    ("body", "status"),
    [
        ({"agent": "nobody", "export": "echo"}, 404),
        ({"agent": "worker", "export": "nothing"}, 404),
        ({"agent": "worker", "export": "hidden"}, 403),
        ({"agent": "worker"}, 422),
        ({"agent": "worker", "export": "echo", "inputs": {}}, 422),
        ({"agent": "worker", "export": "echo", "metadata": {"x": "y" * 20_000}}, 413),
        ({"agent": "worker", "export": "echo", "input": "y" * 11 * 2**20}, 413),
    ],
)
def test_a_request_that_cannot_run_is_refused(sup, body, status):
    before = listed(sup)
    reply = sup.http.post("/v1/runs", json=body)
    assert reply.status_code == status, reply.text
    assert [run["id"] for run in listed(sup)][-1:] == [run["id"] for run in before][-1:]


@pytest.mark.parametrize("value", ['"\\ud800"', "[" * 300 + "]" * 300])
@pytest.mark.parametrize("field", ["input", "metadata"])
def test_json_that_could_not_be_sent_on_is_refused(sup, field, value):
    body = f'{{"agent": "worker", "export": "echo", "{field}": {{"x": {value}}}}}'
    reply = sup.http.post("/v1/runs", content=body, headers={"content-type": "application/json"})
    assert reply.status_code == 422, reply.text


def test_odd_values_in_one_run_do_not_break_the_list(sup):
    nested = json.loads("[" * 190 + "]" * 190)
    deep = ended(sup, start(sup, "worker", "echo", {"x": nested}))
    odd = ended(sup, start(sup, "worker", "refuse", {"nesting": 400}))
    assert (deep["output"], odd["error"]["details"]) == ({"x": nested}, None)
    assert listed(sup, limit=2) == [deep, odd]


def test_a_client_rejoins_where_it_left(sup):
    run_id = start(sup, "worker", "count", {"to": 100, "gate": "rejoin", "at": 2})
    with sup.http.stream("GET", f"/v1/runs/{run_id}/events") as reply:
        last = next(id for id, _, data in parse_events(reply.iter_lines()) if data == {"n": 2})
    assert get(sup, run_id)["state"] == "running"
    open_gate(sup, "worker", "rejoin")
    *rest, done = events(sup, run_id, after=last)
    assert [data["n"] for _, event, data in rest if event is None] == list(range(3, 101))
    assert [id for id, _, _ in rest] == list(range(last + 1, last + 1 + len(rest)))
    assert (done[1], done[2]["state"], done[2]["output"]) == ("done", "succeeded", {"n": 100})


def test_only_the_newest_events_are_kept(sup):
    run = ended(sup, start(sup, "worker", "count", {"to": 100, "padding": 50_000}))
    kept = [data["n"] for _, event, data in events(sup, run["id"]) if event is None]
    assert 30 <= len(kept) <= 2 * 2**20 // 50_000
    assert kept == list(range(101 - len(kept), 101))


def test_a_huge_event_is_cut_and_a_huge_checkpoint_refused(sup):
    run = ended(sup, start(sup, "worker", "save", {"size": 9 * 2**20}))
    assert run["error"]["code"] == "too_large"
    (event,) = [data for _, name, data in events(sup, run["id"]) if name is None]
    assert (event["type"], event["truncated"]) == ("big", True)


def test_a_large_output_is_left_out_of_lists_and_a_huge_one_fails(sup):
    run = ended(sup, start(sup, "worker", "echo", {"text": "x" * 5_000_000}))
    assert len(run["output"]["text"]) == 5_000_000
    (short,) = listed(sup, limit=1)
    assert (short["id"], short["output"], short["omitted"]) == (run["id"], None, ["output"])
    huge = ended(sup, start(sup, "worker", "count", {"to": 1, "padding": 11 * 2**20}))
    assert (huge["state"], huge["error"]["code"]) == ("failed", "too_large")


def test_an_idempotency_key_is_one_run_for_one_principal(sup):
    first = start(sup, "worker", "echo", {"a": 1, "b": 2}, key="order-1")
    ended(sup, first)
    assert start(sup, "worker", "echo", {"b": 2, "a": 1}, key="order-1") == first
    other_body = try_start(sup, "worker", "echo", {"a": 2}, key="order-1")
    assert other_body.json()["error"]["code"] == "idempotency_key_reused"
    token = sup.create_token("idempotent")
    assert start(sup, "worker", "echo", {"a": 1, "b": 2}, key="order-1", token=token) != first
    assert try_start(sup, "worker", "echo", key="k" * 256).status_code == 422


def test_a_scoped_token_sees_only_its_own_runs(sup):
    mine, theirs = (sup.create_token(label, ["worker"]) for label in ("mine", "theirs"))
    run = ended(sup, start(sup, "worker", "whoami", token=mine))
    assert run["output"]["principal"] == run["principal"] != "admin"
    assert [r["id"] for r in listed(sup, mine)] == [run["id"]]
    assert listed(sup, theirs) == listed(sup, theirs, principal=run["principal"]) == []
    for route in ("GET ", "GET /input", "GET /events", "POST /cancel", "POST /resume"):
        method, _, path = route.partition(" ")
        reply = sup.http.request(method, f"/v1/runs/{run['id']}{path}", headers=bearer(theirs))
        assert reply.status_code == 404, route
    elsewhere = sup.create_token("elsewhere", ["other"])
    assert try_start(sup, "worker", "echo", token=elsewhere).status_code == 403
    assert sup.http.get("/v1/runs", headers={"authorization": ""}).status_code == 401


def test_runs_wait_for_a_stopped_agent_within_bounds_and_in_order(sup):
    deploy(sup, "queue")
    sup.act("queue", "stop")
    ids = [start(sup, "queue", "hold", {"gate": "queue"}) for _ in range(40)]
    assert try_start(sup, "queue", "echo").status_code == 429
    assert {run["state"] for run in listed(sup, agent="queue")} == {"queued"}

    pages, query = [], {"agent": "queue", "limit": 15}
    while query.get("before", True):
        page = sup.http.get("/v1/runs", params=query).json()
        pages.append([run["id"] for run in page["runs"]])
        query["before"] = page["next"]
    assert pages == [ids[:24:-1], ids[24:9:-1], ids[9::-1]]

    sup.act("queue", "start")
    wait_until(lambda: len(notes(sup, "queue", "queue")) >= 3)
    assert sup.result("queue", "echo", {"direct": "calls go on"})
    assert [run["id"] for run in listed(sup, agent="queue", state="running")] == ids[:3]
    open_gate(sup, "queue", "queue")
    assert {ended(sup, run_id)["state"] for run_id in ids} == {"succeeded"}
    assert len(notes(sup, "queue", "queue")) == 40


def test_step_mode_pauses_before_each_step_until_it_is_left(sup):
    run_id = start(sup, "worker", "steps", {"gate": "stepping"}, step=True)
    assert reaches(sup, run_id, "paused")["pause"] == {"step": 0}
    assert act(sup, run_id, "resume")["state"] == "running"
    assert reaches(sup, run_id, "paused")["pause"] == {"step": 1}
    assert notes(sup, "worker", "stepping") == ["0"]
    act(sup, run_id, "resume", step=False)
    run = ended(sup, run_id)
    assert (run["output"], run["pause"], run["attempt"]) == ("all done", None, 1)
    assert [data["did"] for _, name, data in events(sup, run_id) if name is None] == [0, 1, 2]
    assert sup.http.post(f"/v1/runs/{run_id}/resume").status_code == 409


def test_paused_runs_leave_room_for_others(sup):
    paused = [start(sup, "worker", "steps", {"gate": "room"}, step=True) for _ in range(4)]
    assert ended(sup, start(sup, "worker", "echo"))["state"] == "succeeded"
    for run_id in paused:
        reaches(sup, run_id, "paused")
        assert act(sup, run_id, "cancel")["state"] == "cancelled"


def test_a_pause_and_set_timeout_outlast_the_agents_timeout(sup):
    pid = deploy(sup, "hasty", timeout="1s")["workers"][0]["pid"]
    paused = start(sup, "hasty", "sync_pause")
    patient = start(sup, "hasty", "hold", {"gate": "patient", "timeout": 600})
    begun(sup, "hasty", "patient")
    reaches(sup, paused, "paused")
    # This takes longer than the timeout, the hang grace and the next ping together.
    clock = ended(sup, start(sup, "hasty", "hold", {"gate": "never", "timeout": 3.2}))
    assert clock["error"]["code"] == "timeout" and "3.2 s" in clock["error"]["message"]
    act(sup, paused, "resume")
    open_gate(sup, "hasty", "patient")
    assert ended(sup, paused)["output"] is True
    assert ended(sup, patient)["state"] == "succeeded"
    assert [worker["pid"] for worker in sup.status("hasty")["workers"]] == [pid]
