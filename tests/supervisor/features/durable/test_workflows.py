"""Workflows on stored steps, with `ask` and `sleep`."""

import json
import signal

import pytest

from tests.support.durable import answer, failure, output, steps, waiting
from tests.support.runs import act, events, listed, start
from tests.support.supervisor import Supervisor, wait_until, write_agent

REFUND = """
steps:
  - {id: count, set: {n: "{{ state.n | default(0) + 1 }}"}}
  - id: approve
    ask: Refund {{ input.amount }}?
    schema: {type: boolean}
  - {id: cool-off, when: steps.approve, sleep: "{{ input.wait }}"}
  - {id: pay, when: steps.approve, set: {paid: "{{ input.amount }}"}}
  - {id: refuse, when: not steps.approve, set: {refused: VERSION}}
"""


def deploy(sup, name, workflow, version="1.0.0", **keys):
    manifest = json.dumps({"name": name, "version": version, "workflow": "w.yaml", **keys})
    files = {"w.yaml": workflow.replace("VERSION", version)}
    sup.deploy(write_agent(sup.folder / f"{name}-{version}", manifest, files=files))


def told(sup, run):
    return [(d["step"], d["type"]) for _, _, d in events(sup, run) if {"step", "type"} <= set(d)]


def test_a_workflow_asks_sleeps_and_goes_on(sup):
    deploy(sup, "payer", REFUND)
    reply = sup.call("payer", "run", {"amount": 40, "wait": "0.2s"})
    assert (reply.status_code, reply.json()["waiting_for"]["question"]) == (202, "Refund 40?")
    run = reply.json()["id"]
    state = sup.workspace("payer") / "state.json"
    wait_until(lambda: json.loads(state.read_text())["status"] == "waiting")
    assert answer(sup, run, "yes").status_code == 422
    answer(sup, run, True, name="approve").raise_for_status()
    assert output(sup, run)["steps"] == {
        "count": {"n": 1},
        "approve": True,
        "cool-off": None,
        "pay": {"paid": 40},
        "refuse": None,
    }
    names = [step["name"] for step in steps(sup, run)]
    assert names == ["(start)", "count", "approve", "cool-off", "pay", "refuse (skipped)"]
    assert told(sup, run) == [
        *((id, f"step_{what}") for id in names[1:5] for what in ("started", "finished")),
        ("refuse", "step_skipped"),
    ]


def test_a_waiting_run_does_not_hold_up_others_that_use_state(sup):
    deploy(sup, "counter", REFUND)
    runs = [start(sup, "counter", "run", {"amount": n}) for n in (1, 2)]
    for run in runs:
        waiting(sup, run)
    for run in reversed(runs):
        answer(sup, run, False).raise_for_status()
    assert sorted(output(sup, run)["steps"]["count"]["n"] for run in runs) == [1, 2]


def test_each_item_of_a_loop_is_asked_about(sup):
    keep = "{id: keep, for_each: [a, b], ask: 'Keep {{ item }}?'}"
    deploy(sup, "sorter", f"steps: [{keep}, {{id: rest, sleep: 1ms}}]")
    run = start(sup, "sorter", "run")
    for item in "ab":
        assert waiting(sup, run)["waiting_for"]["question"] == f"Keep {item}?"
        answer(sup, run, item.upper()).raise_for_status()
    assert output(sup, run)["result"] == ["A", "B"]
    kinds = [kind for step, kind in told(sup, run) if step == "keep"]
    assert kinds == [*["step_started", "item_finished"] * 2, "step_finished"]


def test_a_question_that_timed_out_is_asked_again_on_a_resume(sup):
    deploy(sup, "hasty", "steps: [{id: ok, ask: Well, timeout: 0.1s}]")
    run = start(sup, "hasty", "run")
    assert "nobody answered" in failure(sup, run)["message"]
    deploy(sup, "hasty", "steps: [{id: ok, ask: Well}]", "2.0.0")
    act(sup, run, "resume")
    waiting(sup, run)
    answer(sup, run, "fine").raise_for_status()
    assert output(sup, run)["result"] == "fine"


def test_a_step_that_is_taken_again_finds_the_durable_run_that_it_started(sup):
    deploy(sup, "clerk", "steps: [{id: ok, ask: Well}]")
    deploy(sup, "chief", "steps: [{id: pass, agent: clerk, retries: 1}]", calls=["clerk"])
    run = start(sup, "chief", "run")
    assert "waiting" in failure(sup, run)["message"]
    (callee,) = listed(sup, agent="clerk")
    answer(sup, callee["id"], "fine").raise_for_status()
    output(sup, callee["id"])
    act(sup, run, "resume")
    assert output(sup, run)["result"]["result"] == "fine"


@pytest.mark.heavy
def test_a_wait_outlasts_an_upgrade_and_a_kill(tmp_path):
    with Supervisor(tmp_path) as sup:
        deploy(sup, "payer", REFUND)
        run = start(sup, "payer", "run", {"amount": 40})
        waiting(sup, run)
        deploy(sup, "payer", REFUND, "2.0.0")
        sup.stop(signal.SIGKILL)
        sup.start()
        answer(sup, run, False).raise_for_status()
        results = output(sup, run)["steps"]
    assert (results["count"], results["refuse"]) == ({"n": 1}, {"refused": "1.0.0"})
