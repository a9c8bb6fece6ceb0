"""What needs a supervisor: step mode, a run's clock, cancelling, and a confined worker."""

import json
import time

import pytest

from tests.support.supervisor import Supervisor, wait_until, write_agent

pytestmark = pytest.mark.heavy

SLEEPER = """
import asyncio

async def sleep(seconds: float) -> str:
    await asyncio.sleep(seconds)
    return "rested"
"""
WORKFLOW = """
description: Rests, and counts.
steps:
  - {id: count, set: {n: "{{ state.n | default(0) + 1 }}"}}
  - {id: text, when: input.size, set: {size: "{{ ('x' * input.size) | length }}"}}
  - {id: rest, agent: sleeper.sleep, input: {seconds: "{{ input.seconds | default(0) }}"}}
"""


@pytest.fixture(scope="module")
def sup(tmp_path_factory):
    folder = tmp_path_factory.mktemp("supervised")
    sleeper = "{name: sleeper, version: 1, exports: [{name: sleep, handler: 'main:sleep'}]}"
    with Supervisor(folder / "sup") as supervisor:
        supervisor.deploy(write_agent(folder / "sleeper", sleeper, SLEEPER))
        for name, timeout in (("flow", "1h"), ("timed", "4s")):
            flow = (
                f"{{name: {name}, version: 1, workflow: w.yaml, calls: [sleeper], network: false}}"
            )
            workflow = f"{WORKFLOW}constraints: {{timeout: {timeout}}}"
            supervisor.deploy(write_agent(folder / name, flow, files={"w.yaml": workflow}))
        yield supervisor


def command(sup, *arguments):
    done = sup.cli(*arguments)
    assert done.returncode == 0, done.stderr
    return done.stdout


def start(sup, input, **options):
    body = {"agent": "flow", "export": "run", "input": input, **options}
    return sup.http.post("/v1/runs", json=body).json()["id"]


def reaches(sup, id, state):
    def get():
        return sup.http.get(f"/v1/runs/{id}").json()

    wait_until(lambda: get()["state"] == state, 60, get)
    return get()


def test_it_is_described_like_any_export(sup):
    (export,) = sup.http.get("/agents/flow").json()["exports"]
    assert (export["name"], export["description"]) == ("run", "Rests, and counts.")
    assert list(export["input_schema"]["properties"]) == ["seconds", "size"]


def test_stepping_from_the_command_line_stops_the_clock(sup):
    # The first run starts the process for expressions, and may time out on a busy machine.
    n = wait_until(lambda: sup.call("timed", "run").json().get("steps"), 60)["count"]["n"]
    id = command(sup, "call", "timed", "run", "--background", "--step").split()[-1]
    pause = json.loads(command(sup, "runs", "show", id, "--follow", "--json"))["pause"]
    assert (pause["step"], pause["inputs"]) == ("count", {"set": {"n": n + 1}})
    assert (pause["state"]["n"], pause["steps"]) == (n, {})
    waiting = start(sup, {}, agent="timed")
    time.sleep(4.5)  # Past the timeout of both the paused run and the one behind it.

    pause = json.loads(command(sup, "runs", "resume", id, "--wait", "--json"))["pause"]
    assert (pause["action"], pause["inputs"]) == ("agent sleeper.sleep", {"input": {"seconds": 0}})
    assert (pause["state"]["n"], pause["steps"]) == (n + 1, {"count": {"n": n + 1}, "text": None})
    assert '"result": "rested"' in command(sup, "runs", "resume", id, "--wait")
    assert reaches(sup, waiting, "succeeded")["output"]["steps"]["count"] == {"n": n + 2}


def test_a_run_is_timed_and_can_be_cancelled(sup, state_of):
    error = reaches(sup, start(sup, {"seconds": 600}, agent="timed"), "failed")["error"]
    assert (error["code"], error["status"]) == ("timeout", 504)
    wait_until(lambda: state_of(sup.workspace("timed"))["status"] == "failed")

    id, workspace = start(sup, {"seconds": 600}), sup.workspace("flow")
    wait_until(lambda: (workspace / "state.json").exists() and state_of(workspace)["run"] == id)
    sup.http.post(f"/v1/runs/{id}/cancel")
    reaches(sup, id, "cancelled")
    wait_until(lambda: state_of(workspace)["status"] == "stopped")
    assert sup.result("flow", "run")["result"] == "rested"


def test_a_greedy_expression_fails_its_run_and_not_the_worker(sup):
    (worker,) = sup.status("flow")["workers"]
    reply = sup.call("flow", "run", {"size": 10**10})
    assert reply.status_code == 422 and "MB of memory" in reply.text
    assert sup.result("flow", "run", {"size": 10})["steps"]["text"] == {"size": 10}
    assert sup.status("flow")["workers"][0]["pid"] == worker["pid"]
