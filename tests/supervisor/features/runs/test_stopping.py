"""Cancels, worker deaths, upgrades, stops, removals and revoked tokens."""

import os
import signal

import psutil
import pytest

from tests.support.runs import (
    act,
    bearer,
    begun,
    deploy,
    ended,
    get,
    notes,
    open_gate,
    parse_events,
    reaches,
    start,
    states,
)
from tests.support.supervisor import wait_until


def pids(sup, agent):
    return [worker["pid"] for worker in sup.status(agent)["workers"]]


@pytest.mark.parametrize("export", ["hold", "polite"])
def test_a_cancel_reaches_the_handler_and_spares_its_worker(sup, export):
    gate = f"cancel-{export}"
    run_id = start(sup, "worker", export, {"gate": gate})
    pid = begun(sup, "worker", gate)
    assert act(sup, run_id, "cancel")["state"] == "cancelled"
    wait_until(lambda: "cancelled" in notes(sup, "worker", gate))
    ended(sup, start(sup, "worker", "hold", {"gate": "past-the-grace", "timeout": 1.2}))
    assert pids(sup, "worker") == [pid]
    assert states(sup, run_id) == ["queued", "running", "cancelled"]
    assert act(sup, run_id, "cancel")["state"] == "cancelled"
    assert sup.http.post(f"/v1/runs/{run_id}/resume").status_code == 409


def test_an_ended_run_cannot_be_cancelled(sup):
    run = ended(sup, start(sup, "worker", "echo"))
    assert sup.http.post(f"/v1/runs/{run['id']}/cancel").status_code == 409
    assert get(sup, run["id"]) == run


@pytest.mark.parametrize("export", ["deaf", "stubborn"])
def test_a_handler_that_ignores_a_cancel_has_its_worker_drained_and_replaced(sup, export):
    bystander = start(sup, "worker", "hold", {"gate": f"beside-{export}"})
    run_id = start(sup, "worker", export, {"gate": export})
    pid = begun(sup, "worker", export)
    assert begun(sup, "worker", f"beside-{export}") == pid
    act(sup, run_id, "cancel")
    wait_until(lambda: pids(sup, "worker") not in ([], [pid]))
    open_gate(sup, "worker", f"beside-{export}")
    assert ended(sup, bystander)["state"] == "succeeded"
    wait_until(lambda: not psutil.pid_exists(pid))


def test_a_handler_that_blocks_the_loop_is_stopped_too(sup):
    run_id = start(sup, "worker", "blocking", {"gate": "blocking"})
    pid = begun(sup, "worker", "blocking")
    act(sup, run_id, "cancel")
    wait_until(lambda: not psutil.pid_exists(pid))
    assert ended(sup, start(sup, "worker", "echo"))["state"] == "succeeded"


def test_a_handler_that_ignores_its_timeout_fails_and_is_stopped(sup):
    deploy(sup, "overdue", timeout="0.2s")
    run_id = start(sup, "overdue", "stubborn", {"gate": "overdue"})
    pid = begun(sup, "overdue", "overdue")
    assert ended(sup, run_id)["error"]["code"] == "timeout"
    wait_until(lambda: not psutil.pid_exists(pid))


@pytest.mark.heavy
@pytest.mark.parametrize("upgrade", [False, True])
def test_a_run_on_a_hung_worker_is_interrupted(sup, upgrade):
    name = f"hung-{upgrade}".lower()
    deploy(sup, name, timeout="1s")
    run_id = start(sup, name, "hold", {"gate": "hung", "timeout": 600})
    pid = begun(sup, name, "hung")
    if upgrade:
        deploy(sup, name, "2.0.0")
    os.kill(pid, signal.SIGSTOP)
    assert ended(sup, run_id)["state"] == "interrupted"
    wait_until(lambda: not psutil.pid_exists(pid), timeout=60)


def test_a_workers_death_interrupts_what_began_and_resume_starts_it_again(sup):
    run_id = start(sup, "worker", "hold", {"gate": "death"})
    os.kill(begun(sup, "worker", "death"), signal.SIGKILL)
    run = ended(sup, run_id)
    assert (run["state"], run["error"]["code"]) == ("interrupted", "worker_died")
    ended(sup, start(sup, "worker", "echo"))
    assert len(notes(sup, "worker", "death")) == 1
    open_gate(sup, "worker", "death")
    assert act(sup, run_id, "resume")["state"] == "queued"
    assert ended(sup, run_id)["output"]["attempt"] == 2


def test_a_run_sent_to_a_worker_that_never_began_it_stays_queued(sup):
    (pid,) = wait_until(lambda: pids(sup, "worker"))
    os.kill(pid, signal.SIGSTOP)
    run_id = start(sup, "worker", "whoami")
    wait_until(lambda: sup.status("worker")["workers"][0]["in_flight"])
    os.kill(pid, signal.SIGKILL)
    assert states(sup, run_id) == ["queued", "running", "succeeded"]


def test_a_run_that_kills_its_worker_is_not_resumed_for_ever(sup):
    deploy(sup, "poison", resume="auto")
    run_id = start(sup, "poison", "die", {"gate": "poison"})
    assert (ended(sup, run_id)["state"], notes(sup, "poison", "poison")) == (
        "interrupted",
        ["1", "2", "3"],
    )


def test_an_upgrade_lets_runs_finish_on_the_old_version(sup):
    deploy(sup, "upgraded", timeout="1s")
    long = start(sup, "upgraded", "hold", {"gate": "old", "timeout": 60})
    old = begun(sup, "upgraded", "old")
    deploy(sup, "upgraded", "2.0.0")
    # Past the time that direct calls get to drain.
    new = ended(sup, start(sup, "upgraded", "hold", {"gate": "new", "timeout": 1.5}))
    open_gate(sup, "upgraded", "old")
    assert (ended(sup, long)["output"], new["version"]) == (
        {"attempt": 1, "version": "1.0.0"},
        "2.0.0",
    )
    wait_until(lambda: not psutil.pid_exists(old))


def test_a_stop_interrupts_and_a_removal_ends_what_waits(sup):
    deploy(sup, "leaving")
    running = start(sup, "leaving", "hold", {"gate": "leaving"})
    paused = start(sup, "leaving", "steps", {"gate": "unused"}, step=True)
    begun(sup, "leaving", "leaving")
    reaches(sup, paused, "paused")
    sup.act("leaving", "stop")
    for run_id in (running, paused):
        run = ended(sup, run_id)
        assert run["state"] == "interrupted" and "was stopped" in run["error"]["message"]
    waiting = start(sup, "leaving", "echo")
    sup.http.delete("/v1/agents/leaving").raise_for_status()
    run = ended(sup, waiting)
    assert (run["state"], run["error"]["code"]) == ("cancelled", "agent_removed")
    assert sup.http.post(f"/v1/runs/{running}/resume").status_code == 404


def test_a_revoked_token_stops_getting_events(sup):
    token = sup.create_token("follower", ["worker"])
    run_id = start(sup, "worker", "hold", {"gate": "follower"}, token=token)
    begun(sup, "worker", "follower")
    with sup.http.stream("GET", f"/v1/runs/{run_id}/events", headers=bearer(token)) as reply:
        sup.http.delete("/v1/tokens/follower").raise_for_status()
        open_gate(sup, "worker", "follower")
        *earlier, (_, last, data) = parse_events(reply.iter_lines())
    assert (last, data["status"]) == ("error", 401)
    assert "succeeded" not in str(earlier)


def test_waiting_runs_that_are_cancelled_revoked_or_lose_their_export_never_begin(sup):
    deploy(sup, "waiting")
    sup.act("waiting", "stop")
    token = sup.create_token("short-lived", ["waiting"])
    cancelled = start(sup, "waiting", "hold", {"gate": "waiting"})
    revoked = start(sup, "waiting", "hold", {"gate": "waiting"}, token=token)
    orphaned = start(sup, "waiting", "refuse")
    act(sup, cancelled, "cancel")
    sup.http.delete("/v1/tokens/short-lived").raise_for_status()
    deploy(sup, "waiting", "2.0.0", without=["refuse"])
    assert ended(sup, orphaned)["error"]["code"] == "unknown_export"
    run = ended(sup, revoked)
    assert (run["state"], run["error"]["code"]) == ("cancelled", "token_revoked")
    assert (get(sup, cancelled)["attempt"], notes(sup, "waiting", "waiting")) == (0, [])
