"""Runs across a supervisor's end, and on a store that is full."""

import resource
import signal

import pytest

from tests.support.runs import (
    act,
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
from tests.support.supervisor import Supervisor, wait_until


@pytest.fixture(scope="module")
def own(tmp_path_factory):
    flags = "--max-concurrent-runs 2 --drain-timeout 2s --require-auth"
    with Supervisor(tmp_path_factory.mktemp("restarts"), *flags.split()) as supervisor:
        deploy(supervisor, "manual", subscriptions=[{"topic": "news", "export": "receive"}])
        deploy(supervisor, "auto", resume="auto")
        yield supervisor


def test_after_a_kill_queued_runs_run_and_begun_ones_wait_to_be_resumed(own):
    plain = start(own, "manual", "hold", {"gate": "plain"}, key="before")
    stepwise, automatic = (
        start(own, agent, "steps", {"gate": "steps", "stop_at": 1}) for agent in ("manual", "auto")
    )
    begun(own, "manual", "plain")
    for run_id in (stepwise, automatic):
        with own.http.stream("GET", f"/v1/runs/{run_id}/events") as reply:
            last = next(n for n, _, data in parse_events(reply.iter_lines()) if "did" in data)
    queued = start(own, "manual", "echo", {"kept": True})
    for n in range(3):
        delivery = own.http.post("/v1/topics/news", json={"log": "news", "n": n}).json()["runs"][0]
    assert get(own, queued)["state"] == "queued"

    own.restart(signal.SIGKILL)
    assert ended(own, queued)["output"] == {"kept": True}
    ended(own, delivery["id"])
    assert notes(own, "manual", "news")[::2] == ["begin 0", "begin 1", "begin 2"]
    assert [get(own, run_id)["state"] for run_id in (plain, stepwise)] == ["interrupted"] * 2
    # Each beginning notes a pid. The worker may also note a cancellation as it dies.
    assert sum(map(str.isdigit, notes(own, "manual", "plain"))) == 1
    assert start(own, "manual", "hold", {"gate": "plain"}, key="before") == plain
    assert act(own, plain, "cancel")["state"] == "cancelled"

    act(own, stepwise, "resume")
    for agent, run_id in (("manual", stepwise), ("auto", automatic)):
        open_gate(own, agent, "steps")
        assert ended(own, run_id)["attempt"] == 2
        assert notes(own, agent, "steps") == ["0", "1", "2"]
    rejoined = [data.get("did") or data["state"] for _, _, data in events(own, automatic, last)]
    assert rejoined == ["interrupted", "queued", "running", 1, 2, "succeeded", "succeeded"]


def test_a_sigterm_lets_short_runs_finish_and_interrupts_the_rest(own):
    paused = start(own, "manual", "steps", {"gate": "paused"}, step=True)
    reaches(own, paused, "paused")
    short, long = (start(own, "manual", "hold", {"gate": gate}) for gate in ("short", "long"))
    queued = start(own, "manual", "echo")
    begun(own, "manual", "short"), begun(own, "manual", "long")
    with own.http.stream("GET", f"/v1/runs/{short}/events") as reply:
        own.process.terminate()
        wait_until(lambda: "Stopping after" in own.output())
        open_gate(own, "manual", "short")
        *_, (_, last, run) = parse_events(reply.iter_lines())
    assert (last, run["state"]) == ("done", "succeeded")
    assert own.process.wait(30) == 0
    own.start()
    assert states(own, queued) == ["queued", "running", "succeeded"]
    for run_id in (long, paused):
        run = get(own, run_id)
        assert run["state"] == "interrupted" and "stopped" in run["error"]["message"]
    act(own, paused, "resume")
    assert reaches(own, paused, "paused")["pause"] == {"step": 0}
    act(own, paused, "cancel")
    assert "Traceback" not in own.output()


def test_where_tokens_are_required_an_agent_publishes_only_within_its_calls(own):
    message = {"topic": "news", "message": {"log": "guarded", "n": 1}}
    assert own.call("auto", "publish", message).json()["error"]["code"] == "call_not_allowed"
    own.configure("auto", {"calls": "manual"})
    (run_id,) = own.result("auto", "publish", message)
    assert ended(own, run_id)["state"] == "succeeded"


def test_on_a_full_disk_nothing_is_accepted_begun_or_lost(own):
    held = [start(own, "manual", "hold", {"gate": "full"}) for _ in range(2)]
    waiting = start(own, "manual", "receive", {"log": "after-full", "n": 1})
    wait_until(lambda: len(notes(own, "manual", "full")) == 2)
    before = resource.prlimit(own.process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(own.process.pid, resource.RLIMIT_FSIZE, (1, before[1]))
    try:
        open_gate(own, "manual", "full")
        wait_until(lambda: not own.status("manual")["workers"][0]["in_flight"])
        refused = try_start(own, "manual", "echo")
        assert (refused.status_code, refused.json()["error"]["code"]) == (507, "disk_full")
        assert own.result("manual", "echo", {"direct": 1}) == {"direct": 1}
        assert notes(own, "manual", "after-full") == []
    finally:
        resource.prlimit(own.process.pid, resource.RLIMIT_FSIZE, before)
    assert [ended(own, run_id)["state"] for run_id in (*held, waiting)] == ["succeeded"] * 3
    assert listed(own, limit=1)[0]["id"] == waiting


@pytest.mark.heavy
def test_on_a_full_disk_a_token_is_still_revoked_and_a_lost_result_is_reported(tmp_path):
    with Supervisor(tmp_path) as sup:
        deploy(sup, "worker")
        token, run_id = sup.create_token("leaked"), start(sup, "worker", "hold", {"gate": "full"})
        begun(sup, "worker", "full")
        room_for_the_log = len(sup.output()) + 4000
        resource.prlimit(sup.process.pid, resource.RLIMIT_FSIZE, (room_for_the_log,) * 2)
        refused = sup.http.delete("/v1/tokens/leaked")
        assert (refused.status_code, "until PAR restarts" in refused.text) == (507, True)
        assert sup.call("worker", "echo", token=token).status_code == 401
        open_gate(sup, "worker", "full")
        sup.stop()
        assert f"could not be stored, and are lost: {run_id}" in sup.output()


@pytest.mark.heavy
def test_neither_the_store_nor_paused_runs_grow_without_bound(tmp_path):
    flags = ("--max-run-storage", "2MB", "--max-in-flight", "4")
    with Supervisor(tmp_path, *flags) as sup:
        deploy(sup, "worker")
        paused = [start(sup, "worker", "steps", {"gate": "x"}, step=True) for _ in range(4)]
        reaches(sup, paused[0], "paused"), reaches(sup, paused[1], "paused")
        assert sup.result("worker", "echo", {"direct": 1}) == {"direct": 1}
        assert sup.status("worker")["runs"] == {"paused": 2, "queued": 2}

        large = start(sup, "worker", "echo", {"text": "x" * 3 * 2**20})
        assert try_start(sup, "worker", "echo").status_code == 429
        act(sup, large, "cancel")
        wait_until(lambda: sup.http.get(f"/v1/runs/{large}").status_code == 404)
        assert try_start(sup, "worker", "echo").status_code == 202
