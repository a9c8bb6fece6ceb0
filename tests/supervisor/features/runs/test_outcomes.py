"""A stop, a crash and a handler's own error are told apart, and every automatic retry ends."""

import os
import re
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.runs import begun, deploy, ended, get, notes, open_gate, start, states
from tests.support.supervisor import Supervisor, wait_until


@pytest.mark.parametrize("code", ["stopped", "replaced", "worker_died", "interrupted"])
def test_a_handlers_error_is_its_own_whatever_its_code(sup, code):
    deploy(sup, "posing", resume="auto")
    run = ended(sup, start(sup, "posing", "refuse", {"code": code}))
    assert (run["error"]["code"], run["error"]["message"]) == (code, "Not today.")
    assert states(sup, run["id"]) == ["queued", "running", "failed"]


@pytest.mark.heavy
def test_a_run_that_meets_a_supervisors_crash_each_time_is_not_resumed_for_ever(tmp_path):
    with Supervisor(tmp_path, "--run-retries", "1", "--retry-delay", "0.01s") as sup:
        deploy(sup, "worker", resume="auto")
        run_id = start(sup, "worker", "hold", {"gate": "never"})
        for attempts in (1, 2):
            wait_until(lambda n=attempts: get(sup, run_id)["attempt"] == n)
            sup.restart(signal.SIGKILL)
        run = ended(sup, run_id)
        assert (run["state"], run["attempt"]) == ("interrupted", 2)


def test_a_crash_of_an_old_worker_is_still_a_crash(sup):
    deploy(sup, "crashing")
    run_id = start(sup, "crashing", "hold", {"gate": "held"})
    pid = begun(sup, "crashing", "held")
    deploy(sup, "crashing", "2.0.0")
    os.kill(pid, signal.SIGKILL)
    assert ended(sup, run_id)["error"]["code"] == "worker_died"


@pytest.mark.heavy
def test_a_run_that_is_turned_away_is_sent_less_and_less_often(tmp_path):
    def refusals(export):
        series = rf'par_calls_total{{(?=.*export="{export}")(?=.*status="429").*}} (\d+)'
        return sum(map(int, re.findall(series, sup.http.get("/metrics").text)))

    with Supervisor(tmp_path, "--max-in-flight", "4") as sup, ThreadPoolExecutor(4) as pool:
        deploy(sup, "worker")
        for _ in range(4):
            pool.submit(sup.http.post, "/agents/worker/exports/hold", json={"gate": "full"})
        try:
            wait_until(lambda: len(notes(sup, "worker", "full")) == 4)
            older = start(sup, "worker", "echo")
            wait_until(lambda: refusals("echo") >= 5)
            newer = start(sup, "worker", "whoami")
            wait_until(lambda: refusals("whoami") >= 4)
            assert refusals("echo") <= 6
        finally:
            open_gate(sup, "worker", "full")
        assert [ended(sup, run)["state"] for run in (older, newer)] == ["succeeded"] * 2
