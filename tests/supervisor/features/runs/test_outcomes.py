"""A stop, a crash and a handler's own error are told apart, and every automatic retry ends."""

import os
import signal

import pytest

from tests.support.runs import begun, deploy, ended, notes, start, states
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
            wait_until(lambda n=attempts: len(notes(sup, "worker", "never")) == n)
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
