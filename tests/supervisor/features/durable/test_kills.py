"""Workers and the supervisor are killed at seeded moments, while runs take steps."""

import contextlib
import itertools
import os
import random
import signal
import time
from datetime import datetime

import pytest

from tests.support.durable import output, steps
from tests.support.model_server import Say, ScriptedModel
from tests.support.runs import get, notes, start
from tests.support.supervisor import Supervisor, wait_until, write_agent

pytestmark = [pytest.mark.heavy, pytest.mark.timeout(900)]
KILLS, OF_SUPERVISOR, RUNS_AT_ONCE, CUT_ATTEMPTS = 200, 20, 4, 40
MANIFEST = """
name: marathon
version: 1.0.0
exports: [{name: run, handler: main:run, durable: true}]
replicas: 2
model: true
"""
# Each try of a step gives a result of its own, so a step that ran again would show.
MAIN = """
import asyncio, os
from par_worker import Context

async def run(ctx: Context):
    def note(line):
        with open(ctx.workspace / ctx.run.id, "a") as file:
            file.write(f"{line}\\n")

    async def work(number):
        note(f"began {number}")
        await asyncio.sleep(0.01)
        return f"{number} {os.urandom(8).hex()}"

    async def step(number):
        if number % 4:
            result = await ctx.run.step("work", work, number)
        else:
            note(f"asks {number}")
            prompt = [{"role": "user", "content": f"{ctx.run.id} {number}"}]
            result = (await ctx.model.complete(prompt)).text
        note(f"got {result}")
        return result

    results = [await step(number) for number in range(12)]
    for first in (12, 16):
        results += await asyncio.gather(*map(step, range(first, first + 4)))
    return results
"""


def test_no_stored_step_runs_again_whatever_is_killed(tmp_path):
    chance, asked = random.Random(19), []

    def reply(request):
        run, number = request.messages[0]["content"].split()
        moment = time.time()
        if not request.sender_has_left:  # A killed worker's request may be read after its retry.
            asked.append((run, number, moment))
        return Say(f"{number} {os.urandom(8).hex()}", delay=0.01)

    flags = "--max-restarts 10000 --max-backoff 10ms --run-retries 1000 --retry-delay 1ms"
    model = ScriptedModel(default=reply)
    with model, Supervisor(tmp_path, *flags.split(), env=model.env) as sup:
        sup.deploy(write_agent(tmp_path / "agent", MANIFEST, MAIN))
        started, going, seen_stored = [], [], set()
        victims = [True] * OF_SUPERVISOR + [False] * (KILLS - OF_SUPERVISOR)
        chance.shuffle(victims)

        def too_few_were_cut(_):
            return sum(max(0, get(sup, run)["attempt"] - 1) for run in started) < CUT_ATTEMPTS

        # How many kills meet a run under way depends on the machine, so more may follow.
        more = itertools.takewhile(too_few_were_cut, itertools.cycle(victims))
        for is_supervisor in itertools.chain(victims, more):
            going = [run for run in going if get(sup, run)["state"] != "succeeded"]
            while len(going) < RUNS_AT_ONCE:
                going.append(run := start(sup, "marathon", "run"))
                started.append(run)
            seen_stored |= {(run, str(step)) for run in going for step in steps(sup, run)}
            workers = wait_until(lambda: sup.status("marathon")["workers"])
            time.sleep(chance.uniform(0, 0.12))
            if is_supervisor:
                sup.restart(signal.SIGKILL)
            else:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid := chance.choice(workers)["pid"], signal.SIGKILL)
                wait_until(
                    lambda p=pid: all(w["pid"] != p for w in sup.status("marathon")["workers"])
                )

        stored_at = {}
        for run in started:
            results, stored = output(sup, run), steps(sup, run)
            assert [int(result.split()[0]) for result in results] == list(range(20))
            assert len(stored) == 20
            seen_stored -= {(run, str(step)) for step in stored}
            finished = set()
            for what, number, *nonce in map(str.split, notes(sup, "marathon", run)):
                assert not (what == "began" and number in finished)
                if what == "got":
                    assert f"{number} {nonce[0]}" in results
                    finished.add(number)
            for step in stored:
                if step["name"] == "model":
                    ended = datetime.fromisoformat(step["ended_at"]).timestamp()
                    stored_at[run, step["output"]["text"].split()[0]] = ended
    assert seen_stored == set()
    assert {(run, number) for run, number, _ in asked} == set(stored_at)
    assert all(moment < stored_at[run, number] for run, number, moment in asked)
