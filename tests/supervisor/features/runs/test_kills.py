"""A thousand runs, while the supervisor is killed ten times."""

import signal
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from tests.support.runs import ENDED, act, deploy, ended, listed, notes, open_gate, try_start
from tests.support.supervisor import Supervisor, wait_until

RUNS, KILLS = 1000, 10


@pytest.mark.heavy
@pytest.mark.timeout(600)
def test_no_run_is_lost_or_begun_twice(tmp_path):
    with Supervisor(tmp_path) as sup, ThreadPoolExecutor(8) as clients:
        deploy(sup, "worker")
        accepted = {}

        def submit(n):
            """A client that gets no answer asks again later, with the same key."""
            input = {"log": "log", "n": n, "gate": "" if n else "first"}
            try:
                reply = try_start(sup, "worker", "receive", input, key=str(n))
            except httpx.TransportError:
                return
            assert reply.status_code == 202, reply.text
            accepted[n] = reply.json()["id"]

        def submit_up_to(end):
            return [clients.submit(submit, n) for n in range(end) if n not in accepted]

        def over():
            return sum(n for state, n in sup.status("worker")["runs"].items() if state in ENDED)

        submit(0)  # It waits at its gate, so that at least one kill meets a run under way.
        wait_until(lambda: notes(sup, "worker", "log"))
        for kill in range(1, KILLS + 1):
            share = RUNS * kill // KILLS
            requests = submit_up_to(share)
            wait_until(lambda share=share: over() > share - 75, 60)
            sup.stop(signal.SIGKILL)
            for request in requests:
                request.result()
            sup.start()
        open_gate(sup, "worker", "first")
        for request in submit_up_to(RUNS):
            request.result()
        wait_until(lambda: not listed(sup, state=["queued", "running"], limit=1))

        runs = {run["id"]: run for run in listed(sup)}
        assert len(accepted) == sum(sup.status("worker")["runs"].values()) == RUNS
        assert set(runs) == set(accepted.values())
        lines = Counter(notes(sup, "worker", "log"))
        assert max(lines.values()) == 1
        outcomes = Counter(run["state"] for run in runs.values())
        assert set(outcomes) == {"succeeded", "interrupted"}
        for n, run_id in accepted.items():
            assert runs[run_id]["attempt"] == 1
            if runs[run_id]["state"] == "succeeded":
                assert lines[f"end {n}"] == 1
            else:
                act(sup, run_id, "resume")
                assert ended(sup, run_id)["state"] == "succeeded"
        print(f"Before any resume: {dict(outcomes)}")
