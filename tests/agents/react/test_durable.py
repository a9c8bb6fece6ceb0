"""Started as a run, it goes on after a crash or a failure, and pays for no reply twice."""

import json
import os
import signal

import pytest

from tests.support import durable, runs
from tests.support.model_server import Fail, Say, unanswered
from tests.support.react import FIX, PYTEST, SHOP, act, finish
from tests.support.supervisor import Supervisor, wait_until

REQUEST = {"goal": "Fix the discount.", "files": SHOP}


def costing(reply):
    return Say(json.dumps(reply), usage=(100, 10))


async def test_a_replay_rebuilds_the_files_the_conversation_and_the_usage(model, open_agent):
    replies = [
        act("grep", pattern="("),
        act("search_knowledge", query="discount"),
        act("delegate", goal="Fix it.", paths=["shop"]),
        FIX,
        finish("Fixed."),
        act("run_python", code=PYTEST),  # There is no python-exec, so this step stores an error.
        act("run_command", command="pytest"),
        act("repo_map"),
        finish(),
    ]
    async with open_agent() as agent:
        model.script(*map(costing, replies))
        direct = await agent.call("run", REQUEST)
        prompts = [request.body for request in model.requests]
        model.script(*map(costing, replies))
        run = await agent.start("run", REQUEST, crash_at="repo_map")

    assert run.attempt == 2
    assert [request.body for request in model.requests] == prompts
    assert run.output | {"trajectory": ""} == direct | {"trajectory": ""}
    assert run.output["usage"]["input_tokens"] == 900
    assert "+    return cents - cents * percent // 100" in run.output["diff"]


async def test_a_failed_run_resumes_with_the_prompts_that_it_began_with(
    model, open_agent, tmp_path
):
    model.script(Fail(400), finish("Fine."))
    async with open_agent(workspace=tmp_path) as agent:
        run = await agent.start("run", REQUEST)
        assert run.state == "failed"
        (tmp_path / "prompts").mkdir()
        (tmp_path / "prompts/system.j2").write_text("Something else.")
        await run.resume()

    assert run.output["answer"] == "Fine."
    assert model.requests[0].body == model.requests[1].body


@pytest.mark.heavy
def test_a_run_outlives_sigkill_of_its_worker_and_of_the_supervisor(model, tmp_path):
    def asked(count):
        wait_until(lambda: len(model.requests) >= count, 120, sup.output)

    sup = Supervisor(tmp_path, env=model.env, bundled="python-exec,react")
    with sup, unanswered() as held:
        grep, test = act("grep", pattern="discount"), act("run_command", command="pytest -q")
        model.script(costing(grep), costing(FIX), held, costing(test), held, costing(finish()))
        run = runs.start(sup, "react", "run_stream", REQUEST)

        asked(3)
        # A replay that read this would send another prompt.
        (sup.workspace("react") / "prompts").mkdir()
        (sup.workspace("react") / "prompts/system.j2").write_text("Something else.")
        os.kill(sup.status("react")["workers"][0]["pid"], signal.SIGKILL)
        asked(5)
        sup.restart(signal.SIGKILL)
        asked(6)

        result = durable.output(sup, run)
        spent = runs.get(sup, run)["usage"]
        items = [data for _, event, data in runs.events(sup, run) if event not in ("state", "done")]

    # Only the two requests that were under way are sent again.
    bodies = [request.body for request in model.requests]
    assert [bodies.index(body) for body in bodies] == [0, 1, 2, 2, 4, 4]
    actions = ["grep", "edit_file", "run_command", "finish"]
    assert [step["action"] for step in result["steps"]] == actions
    assert list(dict.fromkeys(item["action"] for item in items if "action" in item)) == actions
    assert "on the final files, printed: 1 passed" in result["verified"][0]
    assert result["artifacts"][0]["code"].endswith("// 100\n")
    assert result["usage"]["output_tokens"] == spent["output_tokens"] == 40
    (trajectory,) = (sup.workspace("react") / "trajectories").iterdir()
    lines = map(json.loads, trajectory.read_text().splitlines())
    assert [line["action"] for line in lines if line["type"] == "step"] == actions
