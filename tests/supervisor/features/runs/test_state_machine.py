"""Runs under any order of submits, cancels, resumes, stops, upgrades and crashes, on real workers.

None is lost, none begins twice unasked, and none is retried without bound.
"""

import contextlib
import itertools
import os
import signal
from dataclasses import dataclass

import pytest
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from tests.support import runs
from tests.support.supervisor import Supervisor, wait_until, write_agent

RETRIES = 2
FLAGS = (
    f"--run-retries {RETRIES} --retry-delay 0.01s --drain-timeout 0.05s --max-concurrent-runs 3 "
    "--max-restarts 1000 --max-backoff 0.01s"
)
MAIN = """
import asyncio, os
from par_worker import AgentError, Context

async def work(ctx: Context, kind: str):
    with open(ctx.workspace / ctx.run.id, "a") as file:
        file.write(f"{ctx.run.attempt}\\n")
    if kind == "die":
        os._exit(1)
    if kind == "pause":
        await ctx.run.pause({})
    while kind == "hold" and not (ctx.workspace / "open").exists():
        await asyncio.sleep(0.01)
    if kind in ("stopped", "worker_died", "interrupted"):
        raise AgentError(kind, "The handler's own.", 503)
    return ctx.run.attempt
"""
POSING = ("stopped", "worker_died", "interrupted")
KINDS = ("quick", "hold", "hold", "pause", "die", *POSING)
NUMBERS = itertools.count()


@dataclass
class Expected:
    id: str
    kind: str
    key: str
    resumes: int = 0
    stops: int = 0
    cancelled: bool = False
    result: object = None


class Runs(RuleBasedStateMachine):
    def __init__(self, sup, supervisor_crashes):
        super().__init__()
        self.sup, self.supervisor_crashes = sup, supervisor_crashes
        self.name = f"agent-{next(NUMBERS)}"
        self.expected = []
        self.resume = None
        self.crashes = 0

    @initialize(resume=st.sampled_from(["auto", "manual"]), kinds=st.permutations(KINDS))
    def deploy(self, resume, kinds):
        self.resume = resume
        self.upgrade()
        for kind in kinds:
            self.submit(kind)

    @rule(kind=st.sampled_from(KINDS))
    def submit(self, kind):
        key = f"key-{next(NUMBERS)}"
        run_id = runs.start(self.sup, self.name, "work", {"kind": kind}, key=key)
        self.expected.append(Expected(run_id, kind, key))

    @rule(pick=st.integers(0, 99))
    def submit_again(self, pick):
        run = self.pick(pick)
        assert runs.start(self.sup, self.name, "work", {"kind": run.kind}, key=run.key) == run.id

    @rule(pick=st.integers(0, 99))
    def cancel(self, pick):
        run = self.pick(pick)
        run.cancelled |= self.ask(run, "cancel")

    @rule(pick=st.integers(0, 99))
    def resume_run(self, pick):
        run = self.pick(pick)
        run.resumes += self.ask(run, "resume")

    @rule()
    def start(self):
        self.sup.act(self.name, "start")

    @rule()
    def stop(self):
        self.sup.act(self.name, "stop")
        for run in self.expected:
            run.stops += 1

    @rule()
    def upgrade(self):
        manifest = (
            f"name: {self.name}\nversion: 1.0.{next(NUMBERS)}\nresume: {self.resume}\n"
            "exports: [{name: work, handler: 'main:work'}]"
        )
        self.sup.deploy(write_agent(self.sup.folder / "agent", manifest, MAIN))

    @rule()
    def crash_workers(self):
        status = self.sup.status(self.name)
        for worker in status["workers"] + status["draining"]:
            with contextlib.suppress(ProcessLookupError):
                os.kill(worker["pid"], signal.SIGKILL)

    @precondition(lambda self: self.supervisor_crashes)
    @rule()
    def crash_supervisor(self):
        """Only so often in one example, since each start takes seconds."""
        self.crashes += 1
        if self.crashes > self.supervisor_crashes:
            self.crash_workers()
        else:
            self.sup.restart(signal.SIGKILL)

    @invariant()
    def none_is_lost_doubled_or_retried_without_bound(self):
        begun = {run.id: runs.notes(self.sup, self.name, run.id) for run in self.expected}
        stored = runs.listed(self.sup, agent=self.name)
        assert [run["id"] for run in stored] == [run.id for run in self.expected]
        for now, run in zip(stored, self.expected, strict=True):
            attempts = [int(line) for line in begun[run.id]]
            assert attempts == sorted(set(attempts)) and max(attempts, default=0) <= now["attempt"]
            automatic = (1 + run.resumes) * RETRIES + run.stops if self.resume == "auto" else 0
            assert now["attempt"] <= 1 + run.resumes + automatic
            assert (now["state"] == "cancelled") == run.cancelled
            if now["state"] == "failed":
                error = now["error"]
                assert (error["code"], error["message"]) == (run.kind, "The handler's own.")
            if now["state"] == "succeeded" or run.result is not None:
                assert now["output"] == now["attempt"] == (run.result or now["attempt"])
                run.result = now["output"]

    def teardown(self):
        """Left alone, every run comes to an end."""
        if self.resume is None:
            return
        self.sup.act(self.name, "start")
        (self.sup.workspace(self.name) / "open").touch()
        wait_until(self.all_ended, 120, lambda: runs.listed(self.sup, agent=self.name))
        self.none_is_lost_doubled_or_retried_without_bound()
        self.sup.http.delete(f"/v1/agents/{self.name}").raise_for_status()

    def all_ended(self):
        stored = runs.listed(self.sup, agent=self.name)
        for now, run in zip(stored, self.expected, strict=True):
            if now["state"] == "paused":
                run.resumes += self.ask(run, "resume")
        return all(now["state"] in runs.ENDED for now in stored)

    def pick(self, number):
        return self.expected[number % len(self.expected)]

    def ask(self, run, action):
        reply = self.sup.http.post(f"/v1/runs/{run.id}/{action}")
        assert reply.status_code in (200, 409), reply.text
        return reply.status_code == 200


@pytest.mark.timeout(900)
@pytest.mark.parametrize(
    ("examples", "supervisor_crashes"),
    [(6, 0), pytest.param(3, 8, marks=pytest.mark.heavy)],
)
def test_any_order_of_events(tmp_path, examples, supervisor_crashes):
    limits = settings(
        max_examples=examples,
        stateful_step_count=30,
        deadline=None,
        database=None,
        phases=[Phase.generate],  # Real processes don't replay exactly, so nothing is shrunk.
        suppress_health_check=list(HealthCheck),
    )
    with Supervisor(tmp_path, *FLAGS.split()) as sup:
        run_state_machine_as_test(seed(15)(lambda: Runs(sup, supervisor_crashes)), settings=limits)
    assert "Traceback" not in sup.output(), sup.output()
