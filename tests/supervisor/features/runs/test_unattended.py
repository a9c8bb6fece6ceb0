"""Schedules, autonomous cycles and budgets on a real supervisor."""

import contextlib
import os
import signal
import sqlite3
import time
from datetime import datetime
from itertools import pairwise

import pytest

from tests.support.model_server import Say, ScriptedModel
from tests.support.runs import act, begun, deploy, ended, listed, notes, open_gate, start
from tests.support.supervisor import Supervisor, wait_until

EVERY_SECOND = "* * * * * *"


@pytest.fixture(scope="module")
def model():
    with ScriptedModel() as server:
        yield server


@pytest.fixture(scope="module")
def own(tmp_path_factory, model):
    with Supervisor(tmp_path_factory.mktemp("unattended"), env=model.env) as supervisor:
        yield supervisor
    assert "Traceback" not in supervisor.output(), supervisor.output()


def seconds(moment):
    return datetime.fromisoformat(moment).timestamp()


def at_least(number, sup, **query):
    return wait_until(lambda: len(runs := listed(sup, **query)) >= number and runs)


def test_a_scheduled_agent_has_no_process_between_firings(own):
    schedules = [{"cron": "*/3 * * * * *", "timezone": "Asia/Tokyo", "export": "hidden"}]
    status = deploy(own, "napper", mode="scheduled", schedules=schedules)
    assert status["next_firing"] == status["schedules"][0]["next_firing"]
    assert seconds(status["next_firing"]) % 3 == 0
    assert abs(seconds(status["next_firing"]) - time.time()) < 10
    assert own.wait_for_state("napper", "idle")["workers"] == []
    query = {"agent": "napper", "state": "succeeded"}  # A slow start makes it skip the next slot.
    run = at_least(len(listed(own, **query)) + 1, own, **query)[-1]
    assert (run["source"], run["output"]["principal"]) == ("schedule", "agent:napper")
    assert "Next run:" in own.cli("status", "napper").stdout
    assert own.act("napper", "stop")["next_firing"] is None


def test_a_slot_is_skipped_during_the_last_firing_and_fires_once_across_a_kill(own):
    schedules = [{"cron": EVERY_SECOND, "export": "hold", "input": {"gate": "slow"}}]
    deploy(own, "slow", mode="scheduled", schedules=schedules)
    begun(own, "slow", "slow")
    first, skipped, *_ = at_least(3, own, agent="slow")
    assert (first["state"], skipped["state"]) == ("running", "skipped")
    assert first["id"] in skipped["error"]["message"]
    assert len(notes(own, "slow", "slow")) == 1

    own.stop(signal.SIGKILL)
    open_gate(own, "slow", "slow")
    own.start()
    at_least(2, own, agent="slow", state="succeeded")
    own.http.delete("/v1/agents/slow").raise_for_status()
    runs = listed(own, agent="slow")
    slots = [
        seconds(run["metadata"]["slot"]) + n
        for run in runs
        for n in range(run["metadata"]["collapsed"] + 1)
    ]
    assert slots == [slots[0] + n for n in range(len(slots))]
    assert runs[0]["state"] == "interrupted"


def test_cycles_pause_in_between_and_back_off_on_failure(own):
    def gaps(runs):
        return [seconds(b["created_at"]) - seconds(a["finished_at"]) for a, b in pairwise(runs)]

    deploy(own, "busy", mode="autonomous", cycle_pause="0.05s")
    assert min(gaps(at_least(3, own, agent="busy", state="succeeded"))) >= 0.049
    (own.workspace("busy") / "broken").touch()
    failed = at_least(4, own, agent="busy", state="failed")[:4]
    assert all(gap >= least for gap, least in zip(gaps(failed), (0.099, 0.199, 0.399), strict=True))
    own.act("busy", "stop")
    assert own.status("busy")["next_firing"] is None


@pytest.mark.heavy
def test_the_days_budget_stops_the_cycles_until_it_is_raised(own, model):
    model.script(*[Say("Hi", usage=(300, 100))] * 20)
    keys = {"mode": "autonomous", "cycle_pause": "0.02s", "settings": {"asks": True}}
    deploy(own, "thrifty", model=True, budget={"tokens_per_day": 805}, **keys)

    def out_of_budget():
        status = own.status("thrifty")
        return any("are spent" in warning for warning in status["warnings"]) and status

    status = wait_until(out_of_budget)
    assert seconds(status["next_firing"]) % 86400 == 0
    *spent, refused = listed(own, agent="thrifty")
    assert [run["usage"]["input_tokens"] for run in spent] == [300, 300]
    assert refused["error"]["code"] == "budget_exceeded"
    own.configure("thrifty", {"budget.tokens_per_day": "1200"})
    at_least(3, own, agent="thrifty", state="succeeded")
    assert wait_until(out_of_budget)["runs"] == {"succeeded": 3, "failed": 1}


@pytest.mark.heavy
def test_usage_and_the_runs_budget_carry_over_a_resume(own, model):
    model.script(*[Say("Hi", usage=(300, 100))] * 3)
    deploy(own, "asker", model=True, budget={"tokens_per_run": 805})
    run_id = start(own, "asker", "ask", {"gate": "asked"})
    for attempt in (1, 2):
        wait_until(lambda attempt=attempt: len(notes(own, "asker", "asked")) == attempt)
        os.kill(own.status("asker")["workers"][0]["pid"], signal.SIGKILL)
        usage = ended(own, run_id)["usage"]
        assert (usage["input_tokens"], usage["output_tokens"]) == (300 * attempt, 100 * attempt)
        act(own, run_id, "resume")
    assert ended(own, run_id)["error"]["code"] == "budget_exceeded"


@pytest.mark.heavy
def test_a_version_with_no_schedule_clears_the_last_ones_from_the_store(sup):
    def stored():
        with contextlib.closing(sqlite3.connect(sup.data_dir / "par.db")) as db:
            return db.execute("SELECT 1 FROM schedules WHERE agent = 'yearly'").fetchall()

    deploy(sup, "yearly", schedules=[{"cron": "0 3 1 1 *", "export": "echo"}])
    wait_until(stored)
    deploy(sup, "yearly", "2.0.0")
    wait_until(lambda: not stored())
